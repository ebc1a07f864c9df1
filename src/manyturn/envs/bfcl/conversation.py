"""The `bfcl` protocols: written turns, each checked as it ends."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

from manyturn.core.episodes import Score
from manyturn.core.errors import ManyturnError, NotApplicableError
from manyturn.core.interfaces import Env
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.envs.bfcl.entry import Entry, Gold, Turn, entry_of
from manyturn.envs.bfcl.services import Services
from manyturn.envs.dialogue import Dialogue, Steps, finish
from manyturn.envs.tools.desk import Desk
from manyturn.envs.tools.toolbox import ToolError
from manyturn.scorers import TaskScorer
from manyturn.scorers.actions.trace import Made, same

_Check: TypeAlias = Callable[[Turn, Sequence[Made]], str | None]
"""Given a turn and the calls made in it, says what is wrong."""


def official(task: Task, desk: Desk | None) -> Env:
    """A `bfcl` task: after each turn, its services' state and results are the gold calls'."""
    entry = entry_of(task)
    if desk is None or not entry.services:
        raise NotApplicableError("it was read with services=false, which bfcl-unofficial plays")
    gold: Services | None = None

    def check(turn: Turn, made: Sequence[Made]) -> str | None:
        nonlocal gold
        if not turn.gold:
            return None  # What the model did in it shows in the state after the next.
        gold = gold or Services(entry)
        earlier, state = len(gold.results), desk.state()
        for call in turn.gold:
            with contextlib.suppress(ToolError):  # An error is a result like any other.
                gold.call(call.name, call.arguments)
        if gold.state is None or len(gold.results) < earlier + len(turn.gold):
            raise ManyturnError("A gold call is past the bounds of the services. Mend the entry.")
        if not made:
            return "no call was made"
        if state["services"] != gold.state:
            return "the state of the services differs"
        if Counter(gold.results[earlier:]) - Counter(state["results"]):
            return "the result of a gold call is missing"
        return None

    return _conversation(task, entry, desk, check)


def unofficial(task: Task, desk: Desk | None) -> Env:
    """A `bfcl` task by call matching, which is not its official score: each gold call is made."""
    entry = entry_of(task)
    if desk is None:
        raise NotApplicableError("it has lost its tools")
    properties = {each.name: each.parameters["properties"] for each in entry.functions}

    def spelled_out(call: Gold | Made) -> Json:
        known = properties.get(call.name, {})
        defaults = {key: each["default"] for key, each in known.items() if "default" in each}
        return [call.name, defaults | call.arguments]

    def check(turn: Turn, made: Sequence[Made]) -> str | None:
        if made and not turn.gold:
            return "a call was made before the request could be met"
        unused = [spelled_out(call) for call in made if not call.failed]
        for call in turn.gold:
            wanted = spelled_out(call)
            at = next((at for at, each in enumerate(unused) if same(each, wanted)), None)
            if at is None:
                return f"the gold call of {call.name} is missing"
            del unused[at]
        return None

    return _conversation(task, entry, desk, check)


def _conversation(task: Task, entry: Entry, desk: Desk, check: _Check) -> Env:
    def standing(passed: int, fault: str | None = None) -> Score:
        value = float(passed == len(entry.turns))
        metrics = {"turns_passed": passed / len(entry.turns), entry.kind: value}
        return Score(value, fault and f"turn {passed + 1}: {fault}", metrics)

    async def play(chat: Dialogue) -> Steps:
        for at, turn in enumerate(entry.turns):
            desk.withheld = {name for later in entry.turns[at + 1 :] for name in later.new_tools}
            earlier = len(desk.made)
            yield chat.say(turn.user, score=standing(at))
            if fault := check(turn, desk.made[earlier:]):
                yield finish(standing(at, fault))  # No later turn could change the score.
        yield finish(standing(len(entry.turns)))

    # It asks for no scorer, and never calls this one.
    return Dialogue(task, TaskScorer(), play, turns=len(entry.turns))
