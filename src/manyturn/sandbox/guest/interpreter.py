"""Runs one piece of code after another in one namespace, as a notebook does."""

import ast
import contextlib
import linecache
import os
import random
import sys
import traceback
import types

from .channel import Channel, allow_cpu


def main(host: Channel) -> None:
    # A file catches what child processes print too, and the limits on files bound it.
    output = os.open(".output", os.O_RDWR | os.O_CREAT | os.O_APPEND)
    os.remove(".output")  # noqa: PTH107
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout = sys.stderr = stream = os.fdopen(1, "w", 1, "utf-8", "replace", closefd=False)
    sys.modules["__main__"] = module = types.ModuleType("__main__")
    sys.path.insert(0, "")
    process, count = os.getpid(), 0
    host.send("ready")
    random.seed(host.receive())
    while True:
        job, count = host.receive(), count + 1
        allow_cpu(job["seconds"])
        failure = _run(job["code"], f"<call {count}>", module)
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
        if os.getpid() != process:  # The code forked, and only one of the two may answer.
            return
        size, most = os.fstat(output).st_size, job["max_bytes"]
        text = os.pread(output, most, 0).decode(errors="replace")
        os.ftruncate(output, 0)
        text += f"\n[{size - most:,} more bytes were left out]\n" * (size > most)
        host.send(text + failure[-most:].encode(errors="replace").decode())


def _run(code: str, name: str, module: types.ModuleType) -> str:
    """Run it and show the value of a last expression. Returns the traceback, if it fails."""
    linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
    try:
        tree = ast.parse(code, name)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, name, "exec"), vars(module))
        if last:
            exec(compile(ast.Interactive([last]), name, "single"), vars(module))
    except BaseException as error:
        theirs = error.__traceback__ and error.__traceback__.tb_next
        return "".join(traceback.format_exception(type(error), error, theirs, limit=-5))
    return ""
