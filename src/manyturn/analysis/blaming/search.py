"""Finding the reply after which the chance of success drops most, and confirming it afresh."""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from manyturn.analysis.blaming.findings import Point
from manyturn.stats.drops import Belief, drop_interval, is_drop, wilson

Sampler: TypeAlias = Callable[[Sequence[tuple[int, int]]], Awaitable[list[int]]]
"""Takes the index of a turn and a number of fresh forks, for several turns; gives the successes."""

_FIRST_POINTS = 8
_FIRST_FORKS = 8
"""In all. With fewer, bad luck would often pass for a model that fails from the start."""
_BATCH = 2
_REGRET = 0.02
_SHARE_OF_EVEN = 1 / 3
"""The search gives up once it has spent this share of what trying every turn fully would."""


class Trial(NamedTuple):
    """The fresh forks on both sides of one reply. After the last there is nothing to fork."""

    at: int
    before: int
    after: int | None
    tries: int

    @property
    def confirmed(self) -> bool:
        return bool(is_drop(self.before, self.after, self.tries))

    @property
    def lift(self) -> float:
        return (self.before - (self.after or 0)) / self.tries

    @property
    def interval(self) -> tuple[float, float]:
        low, high = drop_interval(self.before, self.after, self.tries)
        return float(low), float(high)


class Search:
    """Its choices follow from the outcomes alone, so a resumed search asks for the same forks."""

    def __init__(self, sample: Sampler, turns: int, samples: int) -> None:
        self._sample, self._samples = sample, samples
        self._costs = np.arange(turns, 0, -1)
        self._rng = np.random.default_rng(0)
        self.successes, self.tries = [0] * turns, [0] * turns

    async def run(self) -> Trial | None:
        """The trial of the likeliest reply, if any seemed to matter."""
        belief = await self._explore()
        if (at := belief.leader) is None:
            return None
        # The size is fixed beforehand and there is one trial, so its interval holds as it stands.
        tries = belief.tries_to_confirm(at, self._samples, self._rng)
        sides = [(each, tries) for each in (at, at + 1) if each < len(self.tries)]
        before, *after = await self._add(sides)
        return Trial(at, before, after[0] if after else None, tries)

    def curve(self) -> tuple[Point, ...]:
        return tuple(
            Point(at + 1, won, tries, won / tries, _floats(*wilson(won, tries)))
            for at, (won, tries) in enumerate(zip(self.successes, self.tries, strict=True))
            if tries
        )

    async def _explore(self) -> Belief:
        turns, most = len(self.tries), self._samples
        first = np.unique(np.linspace(0, turns - 1, _FIRST_POINTS).round().astype(int))
        each = max(_BATCH, math.ceil(_FIRST_FORKS / len(first)))
        # One more at the start, where no earlier point can make up for bad luck.
        await self._add([(int(at), min(each + int(at == 0), most)) for at in first])
        allowance = max(_SHARE_OF_EVEN * self._costs.sum(), 3) * most
        while True:
            belief = Belief.of(self.successes, self.tries, self._rng)
            is_open = np.array(self.tries) < most
            if belief.regret < _REGRET or not is_open.any() or self._costs @ self.tries > allowance:
                return belief
            at = int(np.where(is_open, belief.information() / self._costs, -np.inf).argmax())
            await self._add([(at, min(_BATCH, most - self.tries[at]))])

    async def _add(self, wanted: Sequence[tuple[int, int]]) -> list[int]:
        won = await self._sample(wanted)
        for (at, tries), successes in zip(wanted, won, strict=True):
            self.successes[at] += successes
            self.tries[at] += tries
        return won


def _floats(low: np.ndarray, high: np.ndarray) -> tuple[float, float]:
    return float(low), float(high)
