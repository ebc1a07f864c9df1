"""From a reward's spec to a checked function that gives one number a turn."""

from dataclasses import dataclass, replace
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from manyturn.core.errors import InputError
from manyturn.core.registry import Part, Registry
from manyturn.core.specs import spec_name
from manyturn.core.usercode import call_user_code
from manyturn.training.rewards import attempts, basic, information, judging
from manyturn.training.rewards.case import Case

if TYPE_CHECKING:
    from manyturn.training.playing.cast import Cast

_PUBLIC = ("episode", "task", "messages")
_BUILT_IN = (
    *(basic.environment, basic.outcome, basic.turn_cost, basic.token_cost, basic.cut_off),
    *(basic.void, attempts.decay, attempts.repetition, attempts.progress),
    *(information.information_gain, judging.judge),
)

REWARDS: Registry[Any] = Registry(
    "rewards",
    {each.__name__.replace("_", "-"): each for each in _BUILT_IN},
    given=(*_PUBLIC, "case"),
)


@dataclass(frozen=True, slots=True)
class Component:
    part: Part[Any]

    @classmethod
    def checked(cls, spec: str, cast: "Cast") -> Self:
        """Raise `InputError` for whatever would fail on the tasks of training."""
        part = REWARDS.find(spec) if spec_name(spec) in REWARDS.builtin else _find_own(spec)
        tasks = [task for stage in cast.stages for task in stage.by_version.values()]
        if part.factory is attempts.repetition:
            attempts.check_repeatable(tasks)
        elif part.factory is information.information_gain:
            information.check_speakable(tasks)
        elif part.factory is judging.judge:
            rubric = judging.read_rubric(part.options["rubric"])
            part = replace(part, options={**part.options, "rubric": rubric})
            cast.resources.model(part.options["model"])
        return cls(part)

    async def call(self, case: Case) -> object:
        part = self.part
        given: dict[str, Any] = {"episode": case.episode, "task": case.task, "case": case}
        if "messages" in part.wants:
            given["messages"] = [message.to_dict() for message in case.episode.messages]
        if part.factory not in _BUILT_IN:
            return await call_user_code(part.build, **given)
        result = part.build(**given)
        return await result if isawaitable(result) else result

    def per_turn(self, result: object, turns: int) -> tuple[float, ...]:
        """A single number is paid on the last turn."""
        try:
            values = np.asarray(result)
        except (TypeError, ValueError, RuntimeError):
            values = np.asarray(None)
        if values.dtype.kind not in "biuf" or values.shape not in ((), (turns,)):
            raise InputError(
                f"The reward {self.part.spec} returned {repr(result)[:60]}. Return a number, "
                f"or a list with one for each of the model's replies, which here makes {turns}."
            )
        numbers = [float(value) + 0.0 for value in values.flat]  # The sum turns -0.0 into 0.0.
        return (0.0,) * (turns - len(numbers)) + tuple(numbers)


def _find_own(spec: str) -> Part[Any]:
    try:
        return replace(REWARDS, given=_PUBLIC).find(spec)
    except InputError as error:
        if "needs the option" not in str(error):
            raise
        raise InputError(f"{error} Only these are supplied: {', '.join(_PUBLIC)}.") from error
