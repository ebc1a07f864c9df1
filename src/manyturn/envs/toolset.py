"""From `first+second` to the tools of each episode."""

import contextlib
import inspect
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from manyturn.core.errors import InputError, ManyturnError, suggest
from manyturn.core.hashing import digest
from manyturn.core.registry import Part
from manyturn.core.specs import spec_name, split_outside_brackets
from manyturn.core.tasks import Task
from manyturn.core.usercode import describe_user_error
from manyturn.envs.catalogue import TOOLS
from manyturn.envs.tools.desk import Desk, refuse_duplicates
from manyturn.envs.tools.faults import Faults, Injector
from manyturn.envs.tools.limits import Limits
from manyturn.envs.tools.own import class_kit, kit_of, py, source_revision
from manyturn.envs.tools.server import mcp
from manyturn.envs.tools.station import Journal, Station
from manyturn.envs.tools.toolbox import Kit, Tool
from manyturn.scorers import SCORERS, scorer_name
from manyturn.scorers.actions.calls import expected_calls

log = logging.getLogger("manyturn")

ToolSource: TypeAlias = str | Callable[..., Any] | Sequence[str | Callable[..., Any]]


@dataclass(frozen=True, slots=True)
class _Link:
    """One part of a chain."""

    name: str
    identity: str
    """A hash of all that decides its results."""
    kits: Sequence[Kit] = ()
    limits: Mapping[str, Any] = field(default_factory=dict)
    faults: Mapping[str, Any] = field(default_factory=dict)


class Toolset:
    """The tools that a command adds to those of each task."""

    def __init__(self, source: ToolSource | None = None) -> None:
        items = source if isinstance(source, list | tuple) else [] if source is None else [source]
        self.source = source
        self._added = [link for item in items for link in _links(item)]
        self._by_spec: dict[str | None, list[_Link]] = {None: []}
        self.name = "+".join(link.name for link in self._added)
        self._revisions: dict[str, str] = {}

    def version(self, example: Task) -> str:
        """A hash of all that decides the results of the added tools."""
        return digest([(link.identity, self._revision(link, example)) for link in self._added])

    def revision(self, task: Task) -> str:
        """A hash of the user's source and data behind the task's own tools; empty if none."""
        return "".join(self._revision(link, task) for link in self._own(task))

    def desk(
        self, task: Task, seed: int, fault_seed: int, journal: Journal | None = None
    ) -> Desk | None:
        """The tools of one episode, or `None` if it has none."""
        links = self._own(task) + self._added
        if not any(link.kits for link in links):
            return None
        limits, faults = _settings(links)
        made = [
            (kit.make(task, seed), (link.identity, place, task if kit.reads_task else None))
            for link in links
            for place, kit in enumerate(link.kits)
        ]
        journal = None if all(toolbox.replayable for toolbox, _ in made) else journal
        stations = [
            Station(toolbox, limits, journal, digest(*identity) if journal else "")
            for toolbox, identity in made
        ]
        injector = Injector(faults, limits, fault_seed) if faults else None
        known = [tool for link in links for kit in link.kits for tool in kit.tools or ()]
        return Desk(stations, limits, injector, known, partial(self.desk, task, seed, fault_seed))

    async def check(self, tasks: Collection[Task]) -> None:
        """List every tool once, so that what is wrong is refused before anything is spent."""
        if not self._added:
            return
        examples = list({task.tools: task for task in tasks}.values())
        added = await _listed(self._added, examples[0])
        names: set[str] = set()
        for task in examples:
            refuse_duplicates(tools := await _listed(self._own(task), task) + added)
            names |= {tool.name for tool in tools}
        if not names:
            raise InputError(
                f"{self.name} gives no tools, and the tasks have none of their own. "
                f"Put some before it, as in py:tools.py:TOOLS+{self.name}"
            )
        for name in (name for link in self._added for name in link.faults.get("only", ())):
            if name not in names:
                raise InputError(f"faults names {name!r}, which is no tool. {suggest(name, names)}")
        for spec in {task.scorer for task in tasks if spec_name(task.scorer or "") == "ask-or-act"}:
            for name in set(SCORERS.find(spec or "").options.get("writes", ())) - names:
                raise InputError(f"{spec} names {name!r}, which is no tool. {suggest(name, names)}")
        checks = [each for task in tasks for each in task.checks() if scorer_name(each) == "calls"]
        # Not refused, as an app may have further tools of its own.
        if unknown := {call.name for each in checks for call in expected_calls(each)} - names:
            name = min(unknown)
            log.warning(
                f"An answer expects a call of {name!r}, which is no tool. {suggest(name, names)}"
            )

    def _revision(self, link: _Link, task: Task) -> str:
        if link.identity not in self._revisions:
            revisions = [kit.revision for kit in link.kits]
            toolboxes = []
            with contextlib.suppress(Exception):  # The plan makes them again, and says what failed.
                toolboxes = [kit.make(task, 0) for kit in link.kits]
            revisions += [getattr(toolbox, "revision", "") for toolbox in toolboxes]
            self._revisions[link.identity] = "".join(revisions)
        return self._revisions[link.identity]

    def _own(self, task: Task) -> list[_Link]:
        if task.tools not in self._by_spec:
            self._by_spec[task.tools] = _links(task.tools)
        return self._by_spec[task.tools]


def _links(item: Any) -> list[_Link]:
    if isinstance(item, str):
        return [_link(TOOLS.find(spec)) for spec in split_outside_brackets(item, "+")]
    kit = kit_of(item, source_revision(item))
    return [_Link(item.__name__, digest(item.__name__, kit.revision), [kit])]


def _link(part: Part[Any]) -> _Link:
    if part.factory is Faults and not part.options.keys() & {"fail", "slow", "costly"}:
        raise InputError("faults needs the chance of fail, slow or costly, as in faults:fail=0.2")
    kits = _kits(part)
    # Declaring tools replayable changes no result, so it must resume the run, not start another.
    options = {key: repr(value) for key, value in part.options.items() if key != "replayable"}
    identity = digest(spec_name(part.spec), part.target, options, [kit.revision for kit in kits])
    limits, faults = (part.options if part.factory is kind else {} for kind in (Limits, Faults))
    return _Link(part.spec, identity, kits, limits, faults)


def _kits(part: Part[Any]) -> list[Kit]:
    factory: Any = part.factory
    if factory in (Limits, Faults):
        return []
    if factory in (py, mcp):
        return list(part.build())
    if inspect.isclass(factory) and not (hasattr(factory, "open") and hasattr(factory, "call")):
        replayable = getattr(factory, "replayable", False) is True
        return [class_kit(factory, part.revision, part.options, replayable=replayable)]
    reads_task = "task" in part.wants
    return [Kit(lambda task, seed: part.build(task=task, seed=seed), part.revision, reads_task)]


def _settings(links: Sequence[_Link]) -> tuple[Limits, Faults | None]:
    """Where links set the same option, the later wins."""
    limits, faults = Limits(), Faults()
    for link in links:
        limits, faults = replace(limits, **link.limits), replace(faults, **link.faults)
    return limits, faults if any(link.faults for link in links) else None


async def _listed(links: Sequence[_Link], task: Task) -> list[Tool]:
    tools: list[Tool] = []
    for link in links:
        try:
            for kit in link.kits:
                tools += kit.tools or await _open_and_close(kit, task)
        except ManyturnError as error:
            raise InputError(str(error)) from error
        except Exception as error:
            raise InputError(
                f"The tools {link.name} failed to start: {describe_user_error(error)}"
            ) from error
    return tools


async def _open_and_close(kit: Kit, task: Task) -> Sequence[Tool]:
    toolbox = kit.make(task, 0)
    try:
        return await toolbox.open()
    finally:
        await toolbox.close()
