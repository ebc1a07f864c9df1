"""Estimators that take a critic's values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from manyturn.core.hashing import as_builtin
from manyturn.credit.scaling import Floats, Rows, Share, discounted, like, standardised


class ShapeError(ValueError):
    """The values of one episode do not fit its rewards."""

    def __init__(self, episode: int, wanted: str) -> None:
        super().__init__(f"its values must be {wanted}.")
        self.episode = episode


def gae(
    rewards: Rows,
    values: Sequence[Any],
    truncated: Sequence[bool],
    *,
    gamma: Share = 0.95,
    lam: Share = 0.95,
    standardise: bool = True,
) -> Rows:
    """Generalised advantage estimation over turns, with a critic.

    Schulman et al.'s estimator, with a turn as the step.
    """
    rows = []
    for at, (row, given, cut) in enumerate(zip(rewards, values, truncated, strict=True)):
        wanted = "a number before each turn, and one more after the last if it is truncated="
        before = _floats(given, at, wanted)
        if len(before) != len(row) + bool(cut):
            raise ShapeError(at, wanted)
        rows.append(_gae(row, before if cut else np.append(before, 0.0), gamma, lam))
    return like(rows, standardised(np.concatenate(rows))) if standardise else rows


def bilevel_gae(
    rewards: Rows,
    values: Sequence[Any],
    *,
    gamma: Share = 0.95,
    lam: Share = 1.0,
    token_gamma: Share = 1.0,
    token_lam: Share = 1.0,
    standardise: bool = True,
) -> list[Rows]:
    """Generalised advantage estimation over turns, then over each reply's tokens.

    Wang et al., "RAGEN". Values and advantages are given for each token of each turn.
    """
    replies = []
    for at, (row, given) in enumerate(zip(rewards, values, strict=True)):
        wanted = "a list for each turn, with a number for each token of the reply"
        if not hasattr(given, "__len__") or len(given) != len(row):
            raise ShapeError(at, wanted)
        turns = [_floats(each, at, wanted) for each in given]
        ends = np.array([*(tokens[-1] for tokens in turns), 0.0])
        for worth, tokens in zip(_gae(row, ends, gamma, lam) + ends[:-1], turns, strict=True):
            paid = np.append(np.zeros(len(tokens) - 1), worth)
            replies.append(_gae(paid, np.append(tokens, 0.0), token_gamma, token_lam))
    each = iter(like(replies, standardised(np.concatenate(replies))) if standardise else replies)
    return [[next(each) for _ in row] for row in rewards]


def _gae(rewards: Floats, values: Floats, gamma: float, lam: float) -> Floats:
    return discounted(rewards + gamma * values[1:] - values[:-1], gamma * lam)


def _floats(given: Any, episode: int, wanted: str) -> Floats:
    try:
        row = np.asarray(as_builtin(given), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ShapeError(episode, wanted) from error
    if row.ndim != 1 or not len(row) or not np.isfinite(row).all():
        raise ShapeError(episode, wanted)
    return row
