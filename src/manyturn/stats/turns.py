"""Statistics along the turns of conversations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyturn.core.errors import InputError
from manyturn.stats.inputs import numbers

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


def effective_sample_size(n: int, rho: float) -> float:
    """How many independent values `n` values with lag-1 autocorrelation `rho` are worth.

    `rho` is clipped to [0, 0.99], so the result is never more than `n`.
    """
    count, correlation = numbers([n, rho], "n and rho")
    if count < 0 or abs(correlation) > 1:
        raise InputError(f"n must be 0 or more and rho from -1 to 1, not {n} and {rho}.")
    correlation = min(max(correlation, 0), 0.99)
    return float(count * (1 - correlation) / (1 + correlation))
