"""Statistics along the turns of conversations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from manyturn.core.errors import InputError
from manyturn.stats.curves import resample
from manyturn.stats.inputs import Clusters, Floats, Ints, cluster_codes, numbers
from manyturn.stats.intervals import ALPHA, score_estimate
from manyturn.stats.sample import Sample

if TYPE_CHECKING:
    from numpy.random import Generator

MAX_TURN = 1_000_000


@dataclass(frozen=True, slots=True)
class Survival:
    """A Kaplan-Meier curve. Each tuple runs from turn 1 to the last turn that was observed."""

    at_risk: tuple[int, ...]
    hazard: tuple[float, ...]
    survival: tuple[float, ...]
    median: int | None
    """The first turn by which half have failed; `None` if that was not reached."""


def survival(last_turns: Sequence[int], failed: Sequence[bool]) -> Survival:
    """The share of conversations that have not yet failed, turn by turn.

    A conversation gives the turn of its first failure, or its last turn and `failed=False`.
    """
    turns, events = numbers(last_turns, "Turns"), numbers(failed, "Failure flags")
    if not turns.size or turns.size != events.size or not np.isin(events, (0, 1)).all():
        raise InputError("Give one turn and one True or False for each of 1 or more conversations.")
    if (wrong := turns[(turns < 1) | (turns > MAX_TURN) | (turns % 1 != 0)]).size:
        raise InputError(f"Turns must be whole numbers from 1 to {MAX_TURN:,}, not {wrong[0]:g}.")
    index = turns.astype(np.intp) - 1
    at_risk = np.cumsum(np.bincount(index)[::-1])[::-1]
    hazard = np.bincount(index, weights=events) / at_risk
    curve = np.cumprod(1 - hazard)
    halved = np.flatnonzero(curve <= 0.5 + 1e-12)  # an exact half may be rounded upwards
    median = int(halved[0]) + 1 if halved.size else None
    return Survival(tuple(at_risk.tolist()), tuple(hazard.tolist()), tuple(curve.tolist()), median)


def survival_intervals(
    last_turns: Sequence[int], failed: Sequence[bool], clusters: Clusters, rng: "Generator"
) -> list[tuple[float, float] | None]:
    """A 95% interval for each turn of `survival`. `clusters` has one label a conversation.

    Until a conversation ends without failing, the curve is a plain share, and gets the interval of
    `mean_score`. Later turns take a cluster bootstrap, unless all its draws are alike.
    """
    length = len(survival(last_turns, failed).survival)
    index, events = np.array(last_turns, np.intp) - 1, np.array(failed, bool)
    codes = cluster_codes(clusters, index.size)
    plain = int(index[~events].min(initial=length)) + 1
    drawn = _bootstrap(index, events, codes, rng) if plain < length else None
    intervals: list[tuple[float, float] | None] = []
    for at in range(length):
        if at and not (events & (index == at)).any():  # The curve has not moved.
            intervals.append(intervals[-1])
        elif drawn is not None and at >= plain and drawn[0, at] < drawn[1, at]:
            intervals.append((float(drawn[0, at]), float(drawn[1, at])))
        else:
            known = events | (index >= at)
            alive = ~(events & (index <= at))[known]
            intervals.append(score_estimate(Sample.of(alive.astype(float), codes[known])).interval)
    return intervals if codes.max() else [None] * length


def _bootstrap(index: Ints, events: NDArray[np.bool_], codes: Ints, rng: "Generator") -> Floats:
    """The lower and the upper end of the curve, in two rows."""
    blocks, times = resample(codes, rng)
    turns, column = np.unique(index, return_inverse=True)
    ended, failed = np.zeros((2, times.shape[1], turns.size))
    np.add.at(ended, (blocks, column), 1)
    np.add.at(failed, (blocks, column), events)
    at_risk = np.cumsum((times @ ended)[:, ::-1], axis=1)[:, ::-1]
    curves = np.cumprod(1 - times @ failed / at_risk.clip(1), axis=1)
    ends = np.ones((2, turns[-1] + 1))  # Only at a turn with a failure are they ever read.
    ends[:, turns] = np.quantile(curves, [ALPHA / 2, 1 - ALPHA / 2], axis=0)
    return ends


def effective_sample_size(n: int, rho: float) -> float:
    """How many independent values `n` values with lag-1 autocorrelation `rho` are worth.

    `rho` is clipped to [0, 0.99], so the result is never more than `n`.
    """
    count, correlation = numbers([n, rho], "n and rho")
    if count < 0 or abs(correlation) > 1:
        raise InputError(f"n must be 0 or more and rho from -1 to 1, not {n} and {rho}.")
    correlation = min(max(correlation, 0), 0.99)
    return float(count * (1 - correlation) / (1 + correlation))
