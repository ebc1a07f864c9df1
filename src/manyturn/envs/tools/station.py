"""One toolbox at work: each call is timed, capped and, if it may act on the world, recorded."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from manyturn.core.errors import ManyturnError, describe
from manyturn.core.hashing import digest
from manyturn.core.media import Part, media_of
from manyturn.core.messages import Json, Message
from manyturn.envs.tools.limits import Limits
from manyturn.envs.tools.toolbox import Tool, Toolbox, ToolError

GRACE_S = 3
"""How long Ctrl-C waits for a call that could never be run again."""

_FORMAT = "tool-result-1"
_REMEDY = "if that is harmless, add ,replayable=true to the tools' spec, or set that attribute."


class Result(NamedTuple):
    """What came of a call."""

    text: str
    failed: bool = False
    media: tuple[Part, ...] = ()


class Journal(Protocol):
    """Lasting storage for one episode."""

    async def find(self, key: str) -> Json:
        """The value under the key, or `None`."""

    async def save(self, values: Mapping[str, Json]) -> None:
        """Store all of them before returning, or none."""


class Station:
    """Runs the calls to one toolbox."""

    def __init__(
        self, toolbox: Toolbox, limits: Limits, journal: Journal | None, identity: str
    ) -> None:
        self._toolbox, self._limits, self._identity = toolbox, limits, identity
        self.replayable = toolbox.replayable
        self.stateless: bool = getattr(toolbox, "stateless", False)
        # Another result on resume would lead the model to other calls, of tools that do act.
        self._journal = journal if self.stateless or not self.replayable else None
        self._calls = 0
        self._behind = False
        """Whether the toolbox missed a call, whose result came from the journal."""
        self._recorded_state: Json = None

    async def open(self) -> Sequence[Tool]:
        return await self._toolbox.open()

    def state(self) -> Json:
        return self._recorded_state if self._behind else self._toolbox.state()

    async def close(self) -> None:
        await self._toolbox.close()

    async def run(self, tool: Tool, arguments: dict[str, Json]) -> Result:
        """Run a call, unless the journal shows that an earlier command did."""
        if self._journal is None:
            return await self._live(tool, arguments)
        self._calls += 1
        key = digest(_FORMAT, self._identity, self._calls, tool.name, arguments)
        found = await self._journal.find(key)
        if found is None or (self.replayable and "text" not in found):
            return await self._first_time(self._journal, key, tool, arguments)
        if "text" not in found:
            raise ManyturnError(
                f"A call to {tool.name} began earlier and gave no result, so it may or may not "
                f"have taken effect. Running it again could repeat it; {_REMEDY}"
            )
        if not (self.stateless or tool.read_only):
            self._recorded_state = await self._journal.find(digest(key, "state"))
            self._behind = not found.get("restorable")
            if not self._behind:
                self._toolbox.restore(self._recorded_state)  # type: ignore[attr-defined]
        return Result(found["text"], found["failed"], tuple(found.get("media", ())))

    async def _first_time(
        self, journal: Journal, key: str, tool: Tool, arguments: dict[str, Json]
    ) -> Result:
        if self._behind:
            raise ManyturnError(
                "This conversation stopped midway, and the state of its tools is gone. Starting "
                f"it again would repeat whatever they did; {_REMEDY}"
            )

        harmless = tool.read_only or self.replayable

        async def run_and_save() -> Result:
            if not harmless:
                await journal.save({key: {"begun": True}})
            result = await self._live(tool, arguments)
            # Under a key of its own, a state that has not changed is stored only once.
            state = {} if self.stateless else {digest(key, "state"): self._toolbox.state()}
            restorable = getattr(self._toolbox, "restorable", False)
            await journal.save({key: result._asdict() | {"restorable": restorable}} | state)
            return result

        if harmless:
            return await run_and_save()
        work = asyncio.create_task(run_and_save())
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            await asyncio.wait([work], timeout=GRACE_S)
            raise
        finally:
            if not work.cancel() and not work.cancelled():
                work.exception()  # Marks it as seen, should the run have stopped first.

    async def _live(self, tool: Tool, arguments: dict[str, Json]) -> Result:
        own_clock = getattr(self._toolbox, "has_own_clock", False)
        try:
            async with asyncio.timeout(None if own_clock else self._limits.timeout_s) as clock:
                given = Message("tool", await self._toolbox.call(tool.name, arguments))
                return Result(self._limits.shorten(given.text), media=media_of(given))
        except ManyturnError:
            raise
        except (Exception, SystemExit) as error:
            if clock.expired():
                return Result(self._limits.timed_out(), failed=True)
            text = str(error) if isinstance(error, ToolError) else describe(error)
            return Result(self._limits.shorten(text), failed=True)
