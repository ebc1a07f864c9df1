"""The process of the reply's code."""

from __future__ import annotations

import random
import sys
import types

from .channel import Channel, allow_cpu
from .remote import SOURCE_NAME, Peer, Printed, line_in_code


def main(tests: Channel) -> None:
    code, seconds = tests.receive()
    allow_cpu(seconds)
    random.seed(0)
    sys.stdout = printed = Printed()
    sys.modules["solution"] = module = types.ModuleType("solution")
    try:
        exec(compile(code, SOURCE_NAME, "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        line = line_in_code(error)
        tests.send(f"{type(error).__name__}: {error}" + f" (line {line})" * bool(line))
        return
    printed.take()
    peer = Peer(tests, printed)
    tests.send(peer.refer(module, None))  # type: ignore[arg-type]
    peer.serve()
