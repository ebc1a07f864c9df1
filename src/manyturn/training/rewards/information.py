"""The reward of IGPO: how much likelier a turn made the right answer."""

import json
import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, TypeAlias

from msgspec import Meta

from manyturn.core.calls import Call, Options
from manyturn.core.errors import InputError
from manyturn.core.tasks import Task
from manyturn.models.local.prefixes import shared_length
from manyturn.scorers import scorer_name
from manyturn.scorers.adapter import items, spellings
from manyturn.training.packing import Row
from manyturn.training.rewards.case import Case

if TYPE_CHECKING:
    from manyturn.training.model.policy import Policy

Words: TypeAlias = Annotated[str, Meta(min_length=1)]

# Their `answer` is a pattern, a test or a goal, and nothing that a right reply would say.
_UNSPOKEN = ("regex", "refers", "code", "sql", "written-calls", "state", "calls", "ask-or-act")


async def information_gain(case: Case, *, lead: Words = "The answer is") -> list[float]:
    """The rise in the policy's probability of the right answer; the score on the last turn."""
    if len(case.turns) == 1:
        return [case.outcome]
    calls = [case.policy_call(turn) for turn in case.turns]
    policy, answer = case.policy, _spoken_answer(case.task)
    chances = await policy.run(_chances, policy, calls, f"{lead} ", answer)
    return [*(after - before for before, after in pairwise(chances)), case.outcome]


def check_speakable(tasks: Sequence[Task]) -> None:
    for task in tasks:
        try:
            _spoken_answer(task)
        except InputError as error:
            raise InputError(
                f"The reward information-gain needs an answer that a reply could state, and task "
                f"{task.id!r} has none. Use other tasks, or a reward such as progress."
            ) from error


def _spoken_answer(task: Task) -> str:
    scorer = scorer_name(task)
    if task.turns or task.answer is None or scorer in _UNSPOKEN:
        raise InputError("There is no answer to state.")
    if scorer == "json":
        is_text = isinstance(task.answer, str)
        return str(task.answer).strip() if is_text else json.dumps(task.answer, ensure_ascii=False)
    return (", ".join(items(task)) if scorer == "set" else spellings(task)[0]).strip()


def _chances(policy: "Policy", calls: Sequence[Call], lead: str, answer: str) -> list[float]:
    """After each call's context, the geometric mean of the answer's token probabilities."""

    def ids(call: Call, prefill: str) -> list[int]:
        tools, extra = tuple(call.request.get("tools", ())), call.request.get("extra", {})
        options = Options(prefill=prefill, tools=tools, extra=extra)
        return policy.chat.prompt(call.messages, options)[0]

    rows = []
    for call in calls:
        # Tokenised whole, since the lead's last space may be part of the answer's first token.
        whole = ids(call, lead + answer)
        rows.append(Row(tuple(whole), shared_length(whole, ids(call, lead))))
    return [math.exp(fmean(logprobs)) for logprobs in policy.logprobs(rows)]
