"""A blueprint: a request with the calls that meet it, proved by running them on fresh tools."""

import re

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from manyturn.core.episodes import Episode
from manyturn.core.hashing import digest
from manyturn.core.messages import Json, ToolCall
from manyturn.core.tasks import Task
from manyturn.data.sifting import RejectedError
from manyturn.envs.making import FIXED_SEED
from manyturn.envs.toolset import Toolset
from manyturn.envs.users.facts import terms
from manyturn.scorers.actions.trace import same

MAX_CALLS = 8

_NOTHING = ("", "null", "None", "[]", "{}", '""')
_OBJECT_START = re.compile(r'\{\s*"(?:request|facts|calls)"')


class Move(Struct, frozen=True):
    """One call of a chain."""

    name: str
    arguments: dict[str, Json] = {}


class Blueprint(Struct, frozen=True):
    request: str
    calls: tuple[Move, ...]
    facts: tuple[str, ...] = ()
    state: Json = None
    """Where the calls lead. The proof sets this and `scorer`, whatever the model wrote."""
    scorer: str = ""

    @property
    def chain(self) -> str:
        return digest(self.calls)

    def task(self, draft: Task, turns: int) -> Task:
        """An ordinary task, whose tools start as those of the proof did."""
        calls = msgspec.to_builtins(self.calls)
        shards = (self.request, *self.facts)
        return replace(
            draft,
            prompt=" ".join(shards),
            shards=shards,
            answer=self.state if self.scorer == "state" else calls,
            scorer=self.scorer,
            meta=draft.meta | {"calls": calls},
            protocol=f"converse:turns={turns}",
        )

    def check(self, episode: Episode) -> None:
        """The scorers pass over keys that are added, and over changes after a mere reading."""
        if not (episode.score and episode.score.passed and same(self.state, episode.state)):
            made = [call.name for message in episode.messages for call in message.tool_calls]
            raise RejectedError("state", f"the agent called {', '.join(made) or 'no tool'}")


class Trial(Struct, frozen=True):
    """What came of running calls on fresh tools."""

    definitions: tuple[dict[str, Json], ...]
    before: Json
    results: tuple[str, ...]
    after: Json


async def try_calls(tools: Toolset, task: Task, calls: tuple[Move, ...] = ()) -> Trial:
    desk = tools.desk(task, task.meta[FIXED_SEED], task.meta[FIXED_SEED])
    assert desk is not None and desk.replayable
    try:
        await desk.open()
        before, results = desk.state(), list[str]()
        for call in calls:
            written = ToolCall("", call.name, msgspec.json.encode(call.arguments).decode())
            (result,) = await desk.answer([written], by_user=False)
            if result.failed:
                earlier = f" The calls before it gave: {' | '.join(results)}" if results else ""
                raise RejectedError("failed_call", f"{call.name} failed: {result.text}{earlier}")
            results.append(result.text)
        return Trial(desk.definitions(for_user=False), before, tuple(results), desk.state())
    finally:
        await desk.close()


def read_blueprint(text: str) -> Blueprint:
    """The JSON object in a reply, with or without a code fence or words around it."""
    found = _OBJECT_START.search(text)
    body = text[found.start() : text.rfind("}") + 1] if found else text
    try:
        blueprint = msgspec.json.decode(body, type=Blueprint)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise RejectedError("unreadable", f"That is not the JSON object: {error}.") from error
    if not blueprint.request.strip() or not 1 <= len(blueprint.calls) <= MAX_CALLS:
        raise RejectedError("unreadable", f"It needs a request, and 1 to {MAX_CALLS} calls.")
    return blueprint


async def prove(blueprint: Blueprint, tools: Toolset, draft: Task) -> Blueprint:
    """The blueprint with its goal. It must work twice alike, and ask for nothing unknowable."""
    trial = await try_calls(tools, draft, blueprint.calls)
    changes = not same(trial.before, trial.after)
    if not changes and all(result.strip() in _NOTHING for result in trial.results):
        raise RejectedError("no_effect", "The calls change nothing and read nothing.")
    known = terms(
        "0 1", blueprint.request, *blueprint.facts, draft.system or "", *_leaves(trial.definitions)
    )
    for call, result in zip(blueprint.calls, trial.results, strict=True):
        for value in _leaves(call.arguments):
            if terms(value) - known:
                raise RejectedError(
                    "unstated",
                    f"{call.name} is given {value!r}, which is in no fact and no earlier result.",
                )
        known |= terms(result)
    proved = replace(blueprint, state=trial.after, scorer=_scorer(trial, changes=changes))
    again = await try_calls(tools, proved.task(draft, 1), blueprint.calls)
    if not same(trial.after, again.after):
        raise RejectedError("unrepeatable", "Run again, the calls lead to another state.")
    return proved


def _scorer(trial: Trial, *, changes: bool) -> str:
    """Only a state can show that a further call did no harm, so without one none is allowed."""
    if changes and trial.after not in (None, {}, ""):
        return "state"
    names = ",".join(each["function"]["name"] for each in trial.definitions)
    return "calls" if trial.before is None else f"calls:ignore=[{names}]"


def _leaves(value: Json) -> list[str]:
    if isinstance(value, dict | list | tuple):
        inner = value.values() if isinstance(value, dict) else value
        return [leaf for each in inner for leaf in _leaves(each)]
    return [] if value is None or isinstance(value, bool) else [str(value)]
