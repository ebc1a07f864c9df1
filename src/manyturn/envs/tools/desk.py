"""All the tools of one episode: which call goes where, and what is said to a bad one."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence, Set
from functools import partial

import msgspec

from manyturn.core.errors import InputError, suggest
from manyturn.core.gathering import all_of
from manyturn.core.messages import Json, ToolCall
from manyturn.envs.tools.faults import Injector
from manyturn.envs.tools.limits import Limits
from manyturn.envs.tools.station import Result, Station
from manyturn.envs.tools.toolbox import Tool
from manyturn.scorers.actions.trace import Made


class Desk:
    """Answers the calls of the assistant and of the simulated user."""

    def __init__(
        self,
        stations: Sequence[Station],
        limits: Limits,
        faults: Injector | None,
        known: Sequence[Tool],
        spare: Callable[[], "Desk | None"],
    ) -> None:
        self.limits, self.faults = limits, faults
        self.known = {tool.name: tool for tool in known}
        """The tools that are known before it is open: functions, and the methods of classes."""
        self.spare = spare
        """Makes a second desk like this one, on which nothing has happened."""
        self.withheld: Set[str] = frozenset()
        """Tools that are left out of the offer for now. One who guesses a name may call it."""
        self.made: list[Made] = []
        """The calls of both sides that reached a tool."""
        self.replayable = all(station.replayable for station in stations)
        self._stations = stations
        self._tools: dict[str, tuple[Tool, Station]] = {}

    async def open(self) -> None:
        listed = [(tool, each) for each in self._stations for tool in await each.open()]
        refuse_duplicates([tool for tool, _ in listed])
        self._tools = {tool.name: (tool, station) for tool, station in listed}

    def definitions(self, *, for_user: bool) -> tuple[dict[str, Json], ...]:
        tools = [t for t, _ in self._held(for_user).values() if t.name not in self.withheld]
        return tuple((self.faults.offer(t) if self.faults else t).definition() for t in tools)

    def state(self) -> Json:
        """That of the first toolbox to have one."""
        return next((state for each in self._stations if (state := each.state()) is not None), None)

    async def close(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            for station in self._stations:
                stack.push_async_callback(station.close)

    async def answer(self, calls: Sequence[ToolCall], *, by_user: bool) -> list[Result]:
        """One result for each call of a reply, in order."""
        held, cap = self._held(by_user), self.limits.calls
        runs = [partial(self._run, call, held) for call in calls[:cap]]
        known = [held[call.name] for call in calls[:cap] if call.name in held]
        in_any_order = all(tool.read_only or station.stateless for tool, station in known)
        if len(runs) > 1 and self.limits.parallel and in_any_order:
            # A failure cancels none of the others, which must get to record what they did.
            results = await all_of(run() for run in runs)
        else:
            results = [await run() for run in runs]
        refusal = Result(f"Not run: one reply may hold at most {cap} calls.", failed=True)
        return results + [refusal] * len(calls[cap:])

    async def perform(self, name: str, arguments: dict[str, Json]) -> Result:
        """Run any of the tools for the task itself, which meets no faults."""
        tool, station = self._tools[name]
        return await station.run(tool, arguments)

    def _held(self, by_user: bool) -> dict[str, tuple[Tool, Station]]:
        return {
            name: (tool, station)
            for name, (tool, station) in self._tools.items()
            if tool.for_user == by_user and not tool.for_task
        }

    async def _run(self, call: ToolCall, held: dict[str, tuple[Tool, Station]]) -> Result:
        if call.name not in held:
            offered = held.keys() - self.withheld
            offer = suggest(call.name[:100], offered) if offered else "None are on offer."
            return Result(f"There is no tool {call.name[:100]!r}. {offer}", failed=True)
        tool, station = held[call.name]
        try:
            text = call.arguments.strip() or "null"
            arguments = msgspec.json.decode(text, type=dict[str, Json] | None) or {}
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            return Result(f"The arguments must be one JSON object. {error}.", failed=True)
        run = partial(station.run, tool, arguments)
        result = await (self.faults.run(tool, arguments, run) if self.faults else run())
        written = msgspec.json.decode(text) or {}  # Anew, as a tool may change what it is given.
        self.made.append(Made(call.name, written, result.failed))
        return result


def refuse_duplicates(tools: Sequence[Tool]) -> None:
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            raise InputError(f"{count} tools are named {name!r}. Rename or remove all but one.")
