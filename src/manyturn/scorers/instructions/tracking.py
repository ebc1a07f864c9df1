"""Instructions followed over the turns in which they are added, changed and lifted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.interfaces import Scorer
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.scorers.figures import pooled, surviving
from manyturn.scorers.instructions.reading import Instruction, read_instructions
from manyturn.scorers.instructions.replies import HistoryScorer, replies_by_turn

_SHOWN = 20


class _Check(NamedTuple):
    turn: int
    instruction: Instruction
    strict: bool
    loose: bool


def instructions() -> Scorer:
    """The reply follows every verifiable instruction in force, of IFEval's 25 kinds."""
    return HistoryScorer(_grade, _check)


def _check(task: Task) -> None:
    if any(each.first for each in read_instructions(task.answer)) and task.shards:
        raise InputError(
            "from and until count the turns of a written conversation. "
            "Give the task `turns`, or remove them."
        )


def _grade(messages: Sequence[Message], task: Task) -> Score:
    """The share of the checked replies that follow all that applies to them."""
    given, replies = read_instructions(task.answer), replies_by_turn(messages) or [""]
    checks = sorted((c for each in given for c in _checks(each, replies)), key=lambda c: c.turn)
    turns = {check.turn for check in checks}
    broken = [check for check in checks if not check.strict]
    loose = turns - {check.turn for check in checks if not check.loose}
    metrics = {
        "prompt_loose": len(loose) / len(turns),
        **pooled("instruction_strict", len(checks) - len(broken), len(checks)),
        **pooled("instruction_loose", sum(check.loose for check in checks), len(checks)),
    }
    if standing := [each for each in given if each.first]:
        metrics |= surviving(broken[0].turn if broken else max(turns), failed=bool(broken))
        outcomes = defaultdict(list)
        for name, outcome in _retention(standing, replies):
            outcomes[name].append(outcome)
        for name, each in outcomes.items():
            metrics |= pooled(name, sum(each), len(each))
    faults = [f"{c.instruction.kind} broken{f' at turn {c.turn}' * bool(standing)}" for c in broken]
    value = 1 - len({check.turn for check in broken}) / len(turns)
    return Score(value, faults[:_SHOWN] or "all followed", metrics)


def _checks(instruction: Instruction, replies: Sequence[str]) -> Iterator[_Check]:
    count = len(replies)
    if (first := instruction.first or count) > count:
        raise InputError(
            f"{instruction.kind} starts at turn {first}, and the conversation has {count}. "
            "Correct from, and give the instructions as the answer of the last turn."
        )
    for turn in range(first, min(instruction.last or count, count) + 1):
        strict = instruction.followed(reply := replies[turn - 1])
        yield _Check(turn, instruction, strict, strict or instruction.loosely_followed(reply))


def _retention(
    standing: Sequence[Instruction], replies: Sequence[str]
) -> Iterator[tuple[str, bool]]:
    """One that starts just as another of its kind ends is a change of that one."""
    starts = {(each.kind, each.first) for each in standing}
    ends = {(each.kind, each.last + 1): each for each in standing if each.last}
    for each in standing:
        assert each.first is not None
        span = replies[each.first - 1 : each.last]
        verdicts = list(map(each.followed, span))
        old = ends.get((each.kind, each.first))
        yield "followed_when_changed" if old else "followed_when_added", verdicts[0]
        if verdicts[0]:  # What was never followed cannot be forgotten.
            yield from (("retention", kept) for kept in verdicts[1:])
        if old:
            for reply, kept in zip(span, verdicts, strict=True):
                yield "stale_rate", not kept and old.followed(reply)
        if each.last and (each.kind, each.last + 1) not in starts:
            yield from (("followed_after_lift", each.followed(r)) for r in replies[each.last :])
