"""The `calls` scorer."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.scorers.actions.trace import Made, calls_made, json_answer, same

MAX_EXPECTED = 200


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
        _expected(task)

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        expected, every = _expected(task), calls_made(messages)
        last_success = {call.name: at for at, call in enumerate(every) if not call.failed}
        made = [
            call
            for at, call in enumerate(every)
            # A failure that was put right is no wrong call.
            if self.errors or not call.failed or last_success.get(call.name, -1) < at
        ]
        fits = [[at for at, call in enumerate(made) if self._fits(each, call)] for each in expected]
        before = [self._before(expected, index) for index in range(len(expected))]
        pairs = _best_pairing(fits, before)
        extra = sum(
            at not in pairs and call.name not in self.ignore for at, call in enumerate(made)
        )
        f1 = 2 * len(pairs) / (len(pairs) + extra + len(expected))
        metrics = {"call_recall": len(pairs) / len(expected)}
        if pairs or extra:
            metrics["call_precision"] = len(pairs) / (len(pairs) + extra)
        shown = [f"{call.name}({msgspec.json.encode(call.arguments).decode()})" for call in made]
        return Score(f1 if self.partial else float(f1 == 1), shown or None, metrics)

    def _fits(self, expected: _Expected, call: Made) -> bool:
        return (
            call.name == expected.name
            and (self.errors or not call.failed)
            and isinstance(call.arguments, dict)
            and all(same(each, call.arguments.get(key)) for key, each in expected.arguments.items())
        )

    def _before(self, expected: Sequence[_Expected], index: int) -> list[int]:
        names = _after(expected[index])
        return [at for at in range(index) if self.ordered or expected[at].name in names]


def _expected(task: Task) -> list[_Expected]:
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


def _best_pairing(fits: Sequence[Sequence[int]], before: Sequence[Sequence[int]]) -> dict[int, int]:
    """Pair calls made with expected ones, by place. `fits` lists the candidates of each expected.

    Each takes its earliest free candidate, or displaces another that can move without breaking
    an order (an augmenting path). With no order to keep, this is a maximum matching.
    """
    taken: dict[int, int] = {}

    def in_order(index: int, at: int) -> bool:
        return all(
            place < at if other in before[index] else place > at or index not in before[other]
            for place, other in taken.items()
            if other != index
        )

    def place(index: int, tried: set[int]) -> bool:
        for at in sorted(fits[index], key=taken.__contains__):
            if at in tried or not in_order(index, at):
                continue
            tried.add(at)
            displaced, taken[at] = taken.get(at), index
            if displaced is None or place(displaced, tried):
                return True
            taken[at] = displaced
        return False

    for index in range(len(fits)):
        place(index, set())
    return taken
