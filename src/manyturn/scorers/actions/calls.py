"""The `calls` scorer."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError, ManyturnError
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.scorers.actions.trace import Made, calls_made, json_answer, last_turn, same
from manyturn.scorers.pairing import pairing

MAX_EXPECTED = 200
MAX_READINGS = 2000


class _Expected(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Json] = {}
    after: str | tuple[str, ...] = ()
    """Tools whose expected calls, of those listed earlier, must come before this one."""


@dataclass(frozen=True, slots=True)
class Calls:
    """The tool calls made are those that the answer lists, in any order unless it says one.

    `ignore` names tools that may be called freely. With `errors`, a call that failed counts as
    made. With `partial`, the score is the F1 of the calls.
    """

    ordered: bool = False
    ignore: tuple[str, ...] = ()
    errors: bool = False
    partial: bool = False

    def check(self, task: Task) -> None:
        expected_calls(task)

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        is_a_turns_check = not (task.shards or task.protocol)
        every = calls_made(last_turn(messages) if is_a_turns_check else messages)
        expected = expected_calls(task)
        last_success = {call.name: at for at, call in enumerate(every) if not call.failed}
        made = [
            call
            for at, call in enumerate(every)
            # A failure that was put right is no wrong call.
            if self.errors or not call.failed or last_success.get(call.name, -1) < at
        ]
        fits = [[at for at, call in enumerate(made) if self._fits(each, call)] for each in expected]
        paired = pairing(fits)
        right = len(paired)
        wrong = sum(
            at not in paired and call.name not in self.ignore for at, call in enumerate(made)
        )
        if right == len(expected) and not self._in_order(expected, fits):
            right, wrong = right - 1, wrong + 1
        f1 = 2 * right / (right + wrong + len(expected))
        metrics = {"call_recall": right / len(expected)}
        if right or wrong:
            metrics["call_precision"] = right / (right + wrong)
        shown = [f"{call.name}({msgspec.json.encode(call.arguments).decode()})" for call in made]
        return Score(f1 if self.partial else float(f1 == 1), shown or None, metrics)

    def _fits(self, expected: _Expected, call: Made) -> bool:
        return (
            call.name == expected.name
            and (self.errors or not call.failed)
            and isinstance(call.arguments, dict)
            and all(same(each, call.arguments.get(key)) for key, each in expected.arguments.items())
        )

    def _in_order(self, expected: Sequence[_Expected], fits: Sequence[Sequence[int]]) -> bool:
        """Follow the calls made, keeping each set of expected calls that they could stand for."""
        before = [
            {at for at in range(index) if self.ordered or expected[at].name in _after(each)}
            for index, each in enumerate(expected)
        ]
        if not any(before):
            return True
        readings: set[frozenset[int]] = {frozenset()}
        for at in sorted({at for places in fits for at in places}):
            # Of those that fit the same calls, the first listed holds up the most.
            takers = [(tuple(fits[i]), i) for i in reversed(range(len(fits))) if at in fits[i]]
            further: set[frozenset[int]] = set()
            for done in readings:
                ready = {kind: i for kind, i in takers if i not in done and before[i] <= done}
                further |= {done | {index} for index in ready.values()} or {done}
            if len(readings := further) > MAX_READINGS:
                raise ManyturnError(
                    "The expected calls fit those made in too many ways to check their order. "
                    "Give more of their arguments."
                )
        return any(len(done) == len(expected) for done in readings)


def expected_calls(task: Task) -> list[_Expected]:
    """The calls that the answer lists."""
    answer = json_answer(task)
    entries = answer if isinstance(answer, list | tuple) else [answer]
    if not 1 <= len(entries) <= MAX_EXPECTED:
        raise InputError(
            f"The answer must list from 1 to {MAX_EXPECTED} calls. "
            "Where no call is right, use the scorer ask-or-act."
        )
    try:
        records = [{"name": each} if isinstance(each, str) else each for each in entries]
        expected = msgspec.convert(records, list[_Expected])
    except msgspec.ValidationError as error:
        raise InputError(
            f'{error}. Write each expected call as {{"name": "…", "arguments": {{…}}}}.'
        ) from error
    for index, each in enumerate(expected):
        if unknown := set(_after(each)) - {earlier.name for earlier in expected[:index]}:
            raise InputError(f"{each.name} is to come after {min(unknown)}. List that before it.")
    return expected


def _after(call: _Expected) -> tuple[str, ...]:
    return (call.after,) if isinstance(call.after, str) else call.after
