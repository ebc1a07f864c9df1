"""Credit for each turn: rewards in, advantages out. It uses numpy, and no torch."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from manyturn.core.errors import InputError, suggest
from manyturn.credit import critics, estimators
from manyturn.credit.batch import make_batch

__all__ = ["advantages"]

ESTIMATORS: dict[str, Callable[..., Any]] = {
    "grpo": estimators.grpo,
    "dr-grpo": estimators.dr_grpo,
    "rloo": estimators.rloo,
    "return": estimators.discounted_return,
    "rebn": estimators.rebn,
    "gae": critics.gae,
    "bilevel-gae": critics.bilevel_gae,
    "mt-grpo": estimators.mt_grpo,
    "gigpo": estimators.gigpo,
    "tree-grpo": estimators.tree_grpo,
    "turn-batch": estimators.turn_batch,
}
_SHARES = ("gamma", "lam", "alpha", "token_gamma", "token_lam")


def advantages(
    estimator: str,
    rewards: Sequence[Sequence[float] | None],
    *,
    groups: Sequence[Hashable] | None = None,
    values: Sequence[Any] | None = None,
    states: Sequence[Sequence[Any]] | None = None,
    trees: Sequence[Hashable] | None = None,
    truncated: Sequence[bool] | None = None,
    **options: float,
) -> list[list[Any]]:
    """The advantage of each turn of each episode, from the reward of each.

    The batch is one group, unless `groups` labels each episode. An episode that is `None` or has
    a NaN is unscored: it enters no baseline, and its advantages are 0.
    """
    if not isinstance(estimator, str) or estimator not in ESTIMATORS:
        raise InputError(
            f"There is no estimator {estimator!r}. {suggest(str(estimator), ESTIMATORS)}"
        )
    parameters = inspect.signature(function := ESTIMATORS[estimator]).parameters
    _check_options(
        estimator, options, [n for n, p in parameters.items() if p.kind is p.KEYWORD_ONLY]
    )
    given = {"values": values, "states": states, "trees": trees, "truncated": truncated}
    batch = make_batch(rewards, groups=groups, **given)
    for name in parameters:
        if name in given and name != "truncated" and given[name] is None:
            raise InputError(f"{estimator} needs {name}=, with an entry for each episode.")
    needed = {name: batch.columns[name] for name in parameters if name in batch.columns}
    try:
        rows = function(**needed, **options) if batch.scored else []
    except critics.ShapeError as error:
        raise InputError(f"Episode {batch.scored[error.episode]}: {error}") from error
    result: list[list[Any]] = [[0.0] * turns for turns in batch.turns]
    if estimator == "bilevel-gae":
        result = [_zeros(each) for each in (() if values is None else values)]
    for episode, row in zip(batch.scored, rows, strict=True):
        result[episode] = [each.tolist() for each in row]
    return result


def _zeros(turns: Any) -> list[list[float]]:
    return [] if turns is None else [[0.0] * len(tokens) for tokens in turns]


def _check_options(estimator: str, options: dict[str, float], known: list[str]) -> None:
    for name, value in options.items():
        if name not in known:
            raise InputError(f"{estimator} has no option {name!r}. {suggest(name, known)}")
        most = 1 if name in _SHARES else 1e6
        if not (isinstance(value, int | float) and 0 <= value <= most):
            raise InputError(f"{name} cannot be {value!r}. Give a number from 0 to {most:,.0f}.")
