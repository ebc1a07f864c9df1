"""Rewards for a model that may try more than once."""

from collections.abc import Sequence

from manyturn.core.errors import InputError
from manyturn.core.tasks import Task
from manyturn.training.recipe import Amount, Share
from manyturn.training.rewards.case import Case, has_one_answer


def decay(case: Case, *, gamma: Share = 0.5) -> float:
    """The score, times gamma for each attempt before the last."""
    earlier = sum(not case.reply(turn).tool_calls for turn in case.turns[:-1])
    return case.outcome * gamma**earlier


async def repetition(case: Case, *, penalty: Amount = 0.5) -> float:
    """A penalty times the share of answers that repeat an earlier one."""
    grades = await case.grades() if has_one_answer(case.task) else ()
    given = (str(grade.extracted) for grade in grades if grade and grade.extracted is not None)
    answers = [answer for text in given if (answer := "".join(text.lower().split()))]
    return penalty * (len(set(answers)) / len(answers) - 1) if answers else 0.0


def check_repeatable(tasks: Sequence[Task]) -> None:
    if not any(map(has_one_answer, tasks)):
        raise InputError(
            "The reward repetition compares the answers that a scorer reads, and no task here "
            "has one answer to try for. Remove it from `rewards`."
        )


async def progress(case: Case, *, kappa: Amount = 0.5) -> list[float]:
    """What each reply gains on the best score so far, less kappa times what it falls short by."""
    scores = [grade.value if grade else None for grade in await case.grades()]
    # Or a model could guess early, and avoid every penalty by never answering again.
    scores[-1] = case.outcome
    rewards, best = [], 0.0
    for score in scores:
        gain = 0.0 if score is None else score - best
        rewards.append(gain if gain >= 0 else kappa * gain)
        best = max(best, score or 0.0)
    return rewards
