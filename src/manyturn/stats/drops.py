"""Where a chance of success drops along one conversation, from few tries at each point.

Unlike elsewhere in this package the unit is the try, since all are independent forks of one
episode. The belief only steers the spending: what is reported comes from plain intervals.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyturn.stats.inputs import Floats

Z_95 = 1.959964
Z_ONE_SIDED = 1.644854
HOPELESS = 0.2
"""With no more chance than this, an episode was lost before the reply in question."""
LEAST_DROP = 0.35
"""A smaller drop is not worth the tries that it would take to confirm it."""

_DRAWS = 600
_LEVELS = np.array([0.01, *np.arange(1, 10) / 10, 0.99])
_PRIOR = np.array([3, *[1] * 9, 2]) / 14  # Models are often sure, either way.
_EXPECTED_CHANGES = 1.5
_WORTH_A_TRIAL = 0.2
_POWER_GIVEN_UP = 0.04


def wilson(successes: ArrayLike, tries: ArrayLike, z: float = Z_95) -> tuple[Floats, Floats]:
    """Wilson's interval for a chance."""
    k, n = np.asarray(successes, float), np.asarray(tries, float)
    centre, reach = k + z**2 / 2, z * np.sqrt(k * (n - k) / n + z**2 / 4)
    low, high = (centre - reach) / (n + z**2), (centre + reach) / (n + z**2)
    return np.where(k > 0, low, 0.0), np.where(k < n, high, 1.0)


def drop_interval(before: ArrayLike, after: ArrayLike | None, tries: int) -> tuple[Floats, Floats]:
    """Newcombe's 95% interval from the successes on each side. `None` is a known chance of 0."""
    low, high = wilson(before, tries)
    if after is None:
        return low, high
    p, q = np.asarray(before) / tries, np.asarray(after) / tries
    other_low, other_high = wilson(after, tries)
    return p - q - np.hypot(p - low, other_high - q), p - q + np.hypot(high - p, q - other_low)


def is_drop(before: ArrayLike, after: ArrayLike | None, tries: int) -> NDArray[np.bool_]:
    """Whether the chance fell, and was not hopeless to begin with."""
    had_hope = wilson(before, tries, Z_ONE_SIDED)[0] > HOPELESS
    return np.asarray(had_hope & (drop_interval(before, after, tries)[0] > 0))


class Belief(NamedTuple):
    """Curves that fit the tries so far. The chance after the last point is 0."""

    curves: Floats
    """Of shape (draws, points + 1)."""

    @classmethod
    def of(
        cls, successes: Sequence[int], tries: Sequence[int], rng: np.random.Generator
    ) -> "Belief":
        """From point to point the chance stays or jumps anywhere, so neighbours share evidence."""
        k, n = np.array(successes)[:, None], np.array(tries)[:, None]
        logs = k * np.log(_LEVELS) + (n - k) * np.log1p(-_LEVELS)
        fits = np.exp(logs - logs.max(axis=1, keepdims=True))
        jump = min(0.3, _EXPECTED_CHANGES / len(fits))
        filtered, expected = [], _PRIOR
        for fit in fits:
            filtered.append(expected * fit / (expected @ fit))
            expected = (1 - jump) * filtered[-1] + jump * _PRIOR
        moves = (1 - jump) * np.eye(len(_PRIOR)) + jump * _PRIOR[:, None]  # (later, earlier)
        curves, reaching = np.zeros((_DRAWS, len(fits) + 1)), np.ones((_DRAWS, len(_PRIOR)))
        for at in reversed(range(len(fits))):
            totals = np.cumsum(reaching * filtered[at], axis=1)
            levels = (totals < rng.random((_DRAWS, 1)) * totals[:, -1:]).sum(axis=1)
            curves[:, at], reaching = _LEVELS[levels], moves[levels]
        return cls(curves)

    @property
    def _worths(self) -> Floats:
        """What naming each point is worth in each curve, and last what naming none is."""
        drops = np.maximum(self.curves[:, :-1] - self.curves[:, 1:], 0)
        return np.column_stack([drops, np.full(len(drops), LEAST_DROP)])

    @property
    def leader(self) -> int | None:
        """The point after which the chance drops most, unless that is surely too little."""
        drops = self._worths[:, :-1]
        best = int(drops.mean(axis=0).argmax())
        return best if np.mean(drops[:, best] > LEAST_DROP) >= _WORTH_A_TRIAL else None

    @property
    def regret(self) -> float:
        """By how much the largest drop is expected to exceed the leader's."""
        worths = self._worths
        return float(worths.max(axis=1).mean() - worths.mean(axis=0).max())

    def information(self) -> Floats:
        """What one more try at each point would tell about which drop is the largest."""
        winners, chances = self._worths.argmax(axis=1), self.curves[:, :-1]
        left = sum(
            np.mean(winners == each) * _entropy(chances[winners == each].mean(axis=0))
            for each in np.unique(winners)
        )
        return _entropy(chances.mean(axis=0)) - left

    def tries_to_confirm(self, at: int, most: int, rng: np.random.Generator) -> int:
        """The fewest fresh tries on each side of a drop that do nearly as well as the `most`."""
        is_last = at == self.curves.shape[1] - 2

        def power(tries: int) -> float:
            before, after = rng.binomial(tries, self.curves[:, at : at + 2]).T
            return float(is_drop(before, None if is_last else after, tries).mean())

        wanted, tries = power(most) - _POWER_GIVEN_UP, 8
        while tries < most and power(tries) < wanted:
            tries += tries // 4
        return min(tries, most)


def _entropy(p: Floats) -> Floats:
    return np.asarray(-p * np.log(p) - (1 - p) * np.log1p(-p))
