"""Credit for each turn: rewards in, advantages out. It uses numpy, and no torch."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from manyturn.credit.library import ESTIMATORS as ESTIMATORS
from manyturn.credit.library import estimate, find_estimator

__all__ = ["advantages"]


def advantages(
    estimator: str | Callable[..., Any],
    rewards: Sequence[Sequence[float] | None],
    *,
    groups: Sequence[Hashable] | None = None,
    values: Sequence[Any] | None = None,
    states: Sequence[Sequence[Any]] | None = None,
    trees: Sequence[Hashable] | None = None,
    truncated: Sequence[bool] | None = None,
    **options: Any,
) -> list[list[Any]]:
    """The advantage of each turn of each episode, from the reward of each.

    `estimator` is a spec, or a function that asks by name for `rewards` and the keywords it needs.
    The batch is one group, unless `groups` labels each episode. An episode that is `None` or has
    a NaN is unscored: it enters no baseline, and its advantages are 0.
    """
    given = {"values": values, "states": states, "trees": trees, "truncated": truncated}
    return estimate(find_estimator(estimator, options), rewards, groups=groups, **given)
