"""A model that grades against a rubric."""

from typing import Literal

from msgspec.structs import replace

from manyturn.core.errors import ModelError
from manyturn.core.gathering import all_of
from manyturn.runs.judging import Overheard
from manyturn.scorers.judging import Rubric, grade, load_rubric
from manyturn.scorers.judging.grading import refuse_pairwise
from manyturn.training.rewards.case import Case


async def judge(
    case: Case, *, model: str, rubric: str, per: Literal["episode", "turn"] | None = None
) -> float | list[float]:
    """A model's grade, from 0 to 1, of the episode or of each turn. See: manyturn list rubrics"""
    read = read_rubric(rubric)
    read, asked = replace(read, per=per or read.per), Overheard(case.model(model), case.calls)
    judged = [case.episode.messages] if read.per == "episode" else map(case.up_to, case.turns)
    grades = (grade(asked, read, it, case.task, seed=case.seed, salt=case.salt) for it in judged)
    values = []
    for each in await all_of(grades):
        if each.value is None:
            raise ModelError(each.problem)
        values.append(each.value)
    return values[0] if read.per == "episode" else values


def read_rubric(rubric: str | Rubric) -> Rubric:
    """Checking a recipe puts the result in place of the option, so a file is read only once."""
    read = load_rubric(rubric) if isinstance(rubric, str) else rubric
    refuse_pairwise(read)
    return read
