"""Filters: which of a step's samples carry no loss.

A filter takes the step's `samples` and returns them marked. The user's own may take an `episode`
instead, and say whether to train on it.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from statistics import stdev
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from manyturn.core.errors import InputError, ManyturnError
from manyturn.core.registry import Part, Registry
from manyturn.core.usercode import describe_user_error
from manyturn.credit.scaling import FLAT
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Sample, by_group

_TOKEN_CAPS = ("max_tokens", "context_overflow")


def variance(
    samples: Sequence[Sample], *, keep: Annotated[float, Meta(gt=0, le=1)] = 0.25
) -> list[Sample]:
    """Train on the share `keep` of groups whose total rewards vary most."""
    totals = {
        group: [math.fsum(each.rewards) for each in members]
        for group, members in by_group(each for each in samples if each.in_baseline).items()
    }
    varied = [group for group in totals if not tie(totals[group])]
    varied.sort(key=lambda group: -stdev(totals[group]))
    kept = set(varied[: max(1, math.floor(keep * len(totals) + 1e-9))])
    return [each if each.group in kept else dropped(each, "variance") for each in samples]


def void(samples: Sequence[Sample]) -> list[Sample]:
    """End an episode at a reply that holds no action and no answer, and train none of it."""
    return _masked(samples, "void", lambda sample: any(step.void for step in sample.steps))


def truncated(
    samples: Sequence[Sample], *, by: Literal["any", "turns", "tokens"] = "any"
) -> list[Sample]:
    """Train no episode that a cap on turns or tokens ended."""

    def was_cut(sample: Sample) -> bool:
        ending = sample.episode.ending
        cap = "tokens" if ending.reason in _TOKEN_CAPS else "turns"
        return ending.kind == "truncated" and by in ("any", cap)

    return _masked(samples, "truncated", was_cut)


FILTERS: Registry[Any] = Registry(
    "filters",
    {"variance": variance, "void": void, "truncated": truncated},
    given=("samples", "episode"),
)


def tie(totals: Sequence[float]) -> bool:
    """Whether a group with these rewards tells no episode from another."""
    return len(totals) < 2 or max(totals) - min(totals) < FLAT


def dropped(sample: Sample, reason: str) -> Sample:
    """Out of the loss and of every baseline. The first reason stands."""
    return replace(sample, left_out=sample.left_out or reason, in_baseline=False)


def _masked(samples: Sequence[Sample], reason: str, test: Callable[[Sample], bool]) -> list[Sample]:
    """Out of the loss, though the reward still counts in the baseline of the others."""
    return [
        replace(each, left_out=reason) if not each.left_out and test(each) else each
        for each in samples
    ]


class Filters:
    """The filters of a recipe, in its order."""

    def __init__(self, recipe: Recipe) -> None:
        self._parts = [FILTERS.find(spec) for spec in recipe.filters]
        for part in self._parts:
            if len(part.wants) != 1 or inspect.iscoroutinefunction(part.factory):
                raise InputError(
                    f"{part.spec} is not a filter. Write it as `def NAME(episode) -> bool`."
                )
        self.end_at_void = any(part.factory is void for part in self._parts)

    def apply(self, samples: Sequence[Sample]) -> list[Sample]:
        marked = list(samples)
        for part in self._parts:
            try:
                marked = _applied(part, marked)
            except ManyturnError:
                raise
            except Exception as error:
                raise InputError(
                    f"The filter {part.spec} failed: {describe_user_error(error)}"
                ) from error
        return marked


def _applied(part: Part[Any], samples: list[Sample]) -> list[Sample]:
    def rejects(sample: Sample) -> bool:
        if (verdict := part.build(episode=sample.episode)) is None:
            raise InputError(
                f"The filter {part.spec} returned None. Return True to train on the episode, "
                "and False to leave it out."
            )
        return not verdict

    if "episode" in part.wants:
        return _masked(samples, part.spec, rejects)
    marked = list(part.build(samples=samples))
    if len(marked) != len(samples) or not all(isinstance(each, Sample) for each in marked):
        raise InputError(
            f"The filter {part.spec} must return every sample. To leave one out, set `left_out`."
        )
    return marked
