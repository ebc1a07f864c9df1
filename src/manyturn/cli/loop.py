"""The event loop of the commands that are busy on the wire."""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def run_loop(work: Coroutine[Any, Any, T], specs: Iterable[object], *, trust: bool = False) -> T:
    """Run on uvloop, unless a spec names the user's code, which may patch asyncio's own loop.

    With `trust`, a file that the command reads may name such code too.
    """
    factory = None
    if not trust and not any("py:" in str(spec) for spec in specs):
        with contextlib.suppress(ImportError):
            from uvloop import new_event_loop

            factory = new_event_loop
    with asyncio.Runner(loop_factory=factory) as runner:
        return runner.run(work)
