"""From samples' rewards to their advantages, and to the targets of a critic."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace as with_fields
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from manyturn.core.episodes import Step
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.registry import Part
from manyturn.core.tasks import Task
from manyturn.credit.library import ESTIMATORS, estimate, is_per_token
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Figures, PerTurn, Sample

# Not max_tokens: an episode whose last reply was cut short was finished, and paid.
_UNFINISHED = ("max_turns", "context_overflow")


class Credit:
    """The recipe's estimator, fed from samples."""

    def __init__(self, recipe: Recipe) -> None:
        self._part = ESTIMATORS.find(recipe.credit)
        self.needs_values = "values" in self._part.wants
        self.per_token = is_per_token(self._part)
        self._needs_answers = self.needs_values and recipe.critic.sees_answer

    def check(self, tasks: Iterable[Task]) -> None:
        """Refuse tasks that have nothing to show a critic that is to see the answer."""
        for task in tasks if self._needs_answers else ():
            hidden_from_policy(task)

    def is_truncated(self, sample: Sample) -> bool:
        """Whether the estimator is to look past the episode's end, with one more value."""
        ending = sample.episode.ending
        unfinished = ending.kind == "truncated" and ending.reason in _UNFINISHED
        return unfinished and "truncated" in self._part.wants

    def assign(
        self, samples: Sequence[Sample], values: Sequence[PerTurn] | None
    ) -> tuple[list[Sample], Figures]:
        """The samples with their advantages. `values` has an entry for each sample."""
        samples = list(map(_unscored_if_not_finite, samples))
        rewards = [each.rewards if each.in_baseline else None for each in samples]
        given: dict[str, Any] = {
            "groups": [each.group for each in samples],
            "trees": [(each.group, each.tree) for each in samples],
            "truncated": list(map(self.is_truncated, samples)),
            "values": values,
        }
        figures = {}
        if "states" in self._part.wants:
            given["states"] = list(map(_states, samples))
            figures = _lone_states(samples, given["states"])
        advantages = estimate(self._part, rewards, **given)
        errors = estimate(self._critics_rule(), rewards, **given) if self.needs_values else None
        credited = []
        for at, sample in enumerate(samples):
            if not (sample.in_baseline and sample.rewards):
                credited.append(replace(sample, advantages=(0.0,) * len(sample.episode.turns)))
                continue
            targets = map(np.add, errors[at], values[at]) if errors and values else ()
            credited.append(
                replace(sample, advantages=_frozen(advantages[at]), value_targets=_frozen(targets))
            )
        return credited, figures

    def _critics_rule(self) -> Part[Any]:
        """What a critic's values lack: unscaled GAE, at the estimator's own discount and decay."""
        part = self._part
        if not self.per_token:
            own = {name: each.default for name, each in ESTIMATORS.options(part.factory).items()}
            shared = {name: {**own, **part.options}.get(name, 1.0) for name in ("gamma", "lam")}
            part = with_fields(ESTIMATORS.find("gae"), options=shared)
        return with_fields(part, options={**part.options, "standardise": False})


def hidden_from_policy(task: Task | None) -> str:
    """What a critic that sees the answer is shown: the answer, or else the task's `meta`."""
    answers = [each.answer for each in task.checks() if each.answer is not None] if task else []
    if not (task and (answers or task.meta)):
        raise InputError(
            f"critic.sees_answer is set, but task {task.id if task else ''!r} has no answer and "
            "no meta to show. Give it one, or set critic.sees_answer=false."
        )
    return "\n".join(
        each if isinstance(each, str) else msgspec.json.encode(each, order="sorted").decode()
        for each in answers or [task.meta]
    )


def _unscored_if_not_finite(sample: Sample) -> Sample:
    if all(map(math.isfinite, sample.rewards)):
        return sample
    return replace(sample, left_out="unscored", in_baseline=False)


def _states(sample: Sample) -> list[str]:
    return list(map(_state, sample.steps[: len(sample.rewards)]))


def _state(step: Step) -> str:
    if step.state is not None:
        return digest(step.state)
    # Without the ids of tool calls, which differ between episodes that see the same.
    return digest(None, [(message.role, message.content) for message in step.messages])


def _lone_states(samples: Sequence[Sample], states: Sequence[Sequence[str]]) -> Figures:
    visits = Counter(
        (sample.group, state)
        for sample, row in zip(samples, states, strict=True)
        for state in (row if sample.in_baseline else ())
    )
    return {"lone_states": list(visits.values()).count(1) / len(visits)} if visits else {}


def _frozen(turns: Iterable[Any]) -> PerTurn:
    return tuple(tuple(map(float, each)) if np.ndim(each) else float(each) for each in turns)
