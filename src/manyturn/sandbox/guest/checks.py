"""The process of the tests. The reply's code has another, which never holds them."""

from __future__ import annotations
import __future__

import _socket
import builtins
import importlib
import itertools
import os
import random
import signal
import sys
import types
from functools import partial

from . import solution
from .channel import Channel, allow_cpu
from .remote import Peer
from .values import Codec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

MAX_DETAIL_CHARS = 300


def main(host: Channel) -> None:
    ours, theirs = (end.detach() for end in _socket.socketpair())
    # Forked before the tests arrive, so they are nowhere in its memory.
    if not (child := os.fork()):
        try:
            os.close(host.descriptor)
            os.close(ours)
            solution.main(Channel(theirs))
        finally:
            os._exit(0)
    os.close(theirs)
    host.send("ready")
    job = host.receive()
    allow_cpu(job["seconds"])
    random.seed(job["seed"])
    host.send({"end": _Session(host, Channel(ours), child).run(job)})


class _Session:
    def __init__(self, host: Channel, code: Channel, child: int) -> None:
        self.host, self.code, self.child = host, code, child
        self.peer = Peer(code)

    def run(self, job: dict[str, Any]) -> str:
        """Report on each check, and return why it stopped."""
        sys.modules["__main__"] = tests = types.ModuleType("__main__")
        # Before the code runs, so that a failure here is surely the tests' own, and a fault.
        vars(tests).update({name: importlib.import_module(name) for name in job["modules"]})
        for source, role in job["statements"]:
            if role == "import":
                exec(source, vars(tests))
        try:
            self.code.send([job["code"], job["seconds"]])
            if isinstance(loaded := self.code.receive(), str):
                self.host.send({"load_error": loaded[:MAX_DETAIL_CHARS]})
                return "unloaded"
            remote = Codec(self.peer).decode(loaded)
            found = {name: getattr(remote, name, tests) for name in job["names"]}
        except BaseException:
            return self.loss()
        if missing := [name for name, value in found.items() if value is tests]:
            self.host.send({"load_error": f"It does not define {', '.join(missing)}."})
            return "unloaded"
        vars(tests).update(found)
        sys.modules["solution"] = module = types.ModuleType("solution")
        vars(module).update(found)
        for source, role in job["statements"]:
            flags = __future__.annotations.compiler_flag
            statement = partial(exec, compile(source, "tests.py", "exec", flags), vars(tests))
            if not self.attempt(statement, source, role == "check") and role == "setup":
                return self.loss() if self.peer.lost else "failed"
            if self.peer.lost:
                return self.loss()
        collected = list(_collect(tests))
        self.host.send({"collected": len(collected)})
        for name, test in collected:
            self.attempt(test, name, True)
            if self.peer.lost:
                return self.loss()
        return "finished"

    def attempt(self, action: Callable[[], Any], source: str, counts: bool) -> bool:
        peer = self.peer
        peer.returned, peer.raised = [], None
        try:
            action()
        except BaseException as error:  # An exit or a skip is a failure like any other.
            if not peer.lost:
                self.host.send({"failure": self.describe(error, source)})
            return False
        if counts and not peer.lost:
            self.host.send({"passed": True})
        return True

    def describe(self, error: BaseException, source: str) -> dict[str, Any]:
        raised = self.peer.raised
        kind = next(each for each in type(error).__mro__ if each in vars(builtins).values())
        try:
            returned = self.peer.returned
            if kind is AssertionError and returned and not (raised and raised[0] is error):
                detail = f"your code returned {returned[0]!r}"
            else:
                detail = f"{type(error).__name__}: {error}".removesuffix(": ")
        except BaseException:
            detail = kind.__name__
        return {
            "test": _printable(source),
            "kind": kind.__name__,
            "line": min(max(raised[1], 0), 1 << 30) if raised and raised[0] is error else 0,
            "detail": _printable(detail),
        }

    def loss(self) -> str:
        os.kill(self.child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(self.child, 0)[1])
        return "time" if status == -signal.SIGPROF else "exit"


def _printable(text: str) -> str:
    return text[:MAX_DETAIL_CHARS].encode(errors="replace").decode()


def _collect(tests: types.ModuleType) -> Iterator[tuple[str, Callable[[], Any]]]:
    """The test functions and methods, by the rules of pytest and unittest."""
    case = getattr(sys.modules.get("unittest"), "TestCase", ())
    for name, value in list(vars(tests).items()):
        if name.startswith("test") and type(value) is types.FunctionType:
            # A function with parameters of its own is a helper, which the tests must call.
            for arguments in _cases(value, bound=False):
                yield name, partial(_call, value, arguments)
        elif issubclass(type(value), type) and value.__module__ == tests.__name__:
            for method in (each for each in dir(value) if each.startswith("test")):
                function = getattr(value, method)
                if not callable(function) or getattr(function, "__unittest_skip__", False):
                    continue
                if issubclass(value, case):
                    yield f"{name}.{method}", partial(_run_case, value, method)
                elif name.startswith("Test"):
                    for arguments in _cases(function, bound=True):
                        yield f"{name}.{method}", partial(_run_method, value, method, arguments)


def _cases(function: Any, *, bound: bool) -> Iterator[dict[str, Any]]:
    """The arguments for each run of a test, from `pytest.mark.parametrize`."""
    tables = []
    for mark in getattr(function, "pytestmark", ()):
        if mark.name == "skip":
            return
        if mark.name == "parametrize":
            names, rows = mark.args
            if isinstance(names, str):
                names = names.replace(",", " ").split()
                rows = [row if len(names) > 1 or _is_param(row) else [row] for row in rows]
            rows = [row.values if _is_param(row) else row for row in rows]
            tables.append([dict(zip(names, row, strict=True)) for row in rows])
    if tables or function.__code__.co_argcount - len(function.__defaults__ or ()) <= bound:
        for rows in itertools.product(*tables):
            yield {name: value for row in rows for name, value in row.items()}


def _is_param(row: Any) -> bool:
    return type(row).__name__ == "ParameterSet"


def _call(function: Any, arguments: dict[str, Any]) -> None:
    if isinstance(result := function(**arguments), types.CoroutineType):
        importlib.import_module("asyncio").run(result)


def _run_case(kind: Any, method: str) -> None:
    kind.setUpClass()
    kind(method).debug()
    kind.tearDownClass()


def _run_method(kind: Any, method: str, arguments: dict[str, Any]) -> None:
    instance = kind()
    if setup := getattr(instance, "setup_method", None):
        setup(*[getattr(instance, method)][: setup.__code__.co_argcount - 1])
    _call(getattr(instance, method), arguments)
