"""Chooses one token from one row of logits."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Logits: TypeAlias = NDArray[np.float32]  # [vocabulary]


def sample(logits: Logits, temperature: float, top_p: float, rng: np.random.Generator) -> int:
    """Draw a token. Temperature 0 takes the likeliest."""
    if temperature == 0:
        return int(logits.argmax())
    weights = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    if top_p < 1:
        ranked = np.sort(weights)[::-1]
        mass = ranked.cumsum()
        weights[weights < ranked[mass.searchsorted(top_p * mass[-1])]] = 0
    # A race of exponential clocks. Unlike one draw along the cumulative sum, its winner is
    # all but immune to the rounding that differs from one batch to another.
    return int((weights / rng.standard_exponential(len(weights))).argmax())


def logprob_and_entropy(logits: Logits, token: int) -> tuple[float, float]:
    """In nats, under the model's own distribution: before temperature and top_p."""
    shifted = np.maximum(logits.astype(np.float64) - logits.max(), -1e30)  # No 0 * inf below.
    weights = np.exp(shifted)
    total = weights.sum()
    log_total = np.log(total)
    return float(shifted[token] - log_total), float(log_total - (weights * shifted).sum() / total)
