"""Chooses one token from one row of logits."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Logits: TypeAlias = NDArray[np.float32]  # [vocabulary]

_BLOCK = 256
_HUGE = 1e30  # Finite, so that nothing is ever 0 * inf.


class Distribution:
    """What a model predicts at one position."""

    def __init__(self, logits: Logits) -> None:
        self._logits = logits
        self._known: tuple[Logits, Logits] | None = None

    def sample(self, temperature: float, top_p: float, rng: np.random.Generator) -> int:
        """Draw a token. Temperature 0 takes the likeliest."""
        if temperature == 0:
            return int(self._logits.argmax())
        weights = self._weigh(temperature)[1]
        if top_p < 1:
            ranked = np.sort(weights)[::-1]
            mass = ranked.cumsum(dtype=np.float64)
            weights = weights * (weights >= ranked[mass.searchsorted(top_p * mass[-1])])
        # A race of exponential clocks. Unlike one draw along the cumulative sum, its winner is
        # all but immune to the rounding that differs from one batch to another. Blocks race first,
        # then the tokens of the winner, which takes hundreds of clocks and not one a token.
        blocks = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK))
        start = _BLOCK * _winner(blocks, rng)
        return start + _winner(weights[start : start + _BLOCK], rng)

    def logprob_and_entropy(self, token: int) -> tuple[float, float]:
        """In nats, under the model's own distribution: before temperature and top_p."""
        shifted, weights = self._known or self._weigh(1)
        total = float(weights.sum())
        mean = float((weights * shifted).sum()) / total
        return float(shifted[token]) - math.log(total), math.log(total) - mean

    def _weigh(self, temperature: float) -> tuple[Logits, Logits]:
        """The logits, with the largest at 0, and their exponentials."""
        shifted = self._logits - self._logits.max()
        if temperature != 1:
            with np.errstate(over="ignore"):
                shifted *= np.float32(np.clip(1 / temperature, 1 / _HUGE, _HUGE))
        if shifted.min() < -_HUGE:
            np.maximum(shifted, -_HUGE, out=shifted)
        result = shifted, np.exp(shifted)
        if temperature == 1:
            self._known = result
        return result


def _winner(weights: Logits, rng: np.random.Generator) -> int:
    return int((weights / rng.standard_exponential(len(weights))).argmax())
