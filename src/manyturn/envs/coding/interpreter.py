"""The tool `python`."""

import asyncio
from collections.abc import Sequence

from manyturn.core.messages import Json
from manyturn.core.text import printable
from manyturn.envs.tools.toolbox import Tool, Toolbox, ToolError
from manyturn.sandbox.command import Limits
from manyturn.sandbox.permission import CONFINED
from manyturn.sandbox.process import Sandbox, StoppedError, require_sandbox, slot
from manyturn.scorers.running.trial import Megabytes, Seconds

MAX_OUTPUT_BYTES = 4000

_TOOL = Tool(
    "python",
    "Run Python code and see what it prints. Variables and files last between calls.",
    {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
)


def python(seed: int, *, timeout_s: Seconds = 5.0, memory_mb: Megabytes = 1024) -> Toolbox:
    """A Python interpreter in the sandbox, whose state lasts for the episode."""
    require_sandbox()
    return _Interpreter(seed, Limits(timeout_s, memory_mb))


class _Interpreter:
    has_own_clock = True  # It stands still while a call waits for a core.

    def __init__(self, seed: int, limits: Limits) -> None:
        self.replayable = CONFINED.get()
        self._seed, self._limits = seed, limits
        self._sandbox: Sandbox | None = None
        self._one_at_a_time = asyncio.Lock()

    async def open(self) -> Sequence[Tool]:
        return [_TOOL]

    async def call(self, name: str, arguments: dict[str, Json]) -> str:
        if not isinstance(code := arguments.get("code"), str):
            raise ToolError("Give the argument `code`, as text.")
        async with self._one_at_a_time, slot():
            try:
                return await self._run(code)
            except StoppedError as stop:
                await self.close()
                cause = "ran out of time" if stop.timed_out else "ended the interpreter"
                raise ToolError(
                    f"The code {cause}. The next call starts afresh, with no variables or files."
                ) from stop
            except BaseException:  # Its answer would be taken for that of the next call.
                await self.close()
                raise

    def state(self) -> Json:
        return None

    async def close(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            await sandbox.close()

    async def _run(self, code: str) -> str:
        if self._sandbox is None:
            self._sandbox = Sandbox("interpreter", self._limits)
            await self._sandbox.ready()
            await self._sandbox.send(self._seed)
        seconds = self._limits.seconds
        await self._sandbox.send({"code": code, "seconds": seconds, "max_bytes": MAX_OUTPUT_BYTES})
        if not isinstance(output := await self._sandbox.receive(), str):
            raise StoppedError(timed_out=False)
        return printable(output).rstrip() or "(no output)"
