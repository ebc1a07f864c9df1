"""Baselines and returns, from which the estimators are put together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import accumulate
from typing import Annotated, TypeAlias

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Rows: TypeAlias = Sequence[Floats]
Labels: TypeAlias = Sequence[Hashable]
Share: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
Weight: TypeAlias = Annotated[float, Meta(ge=0, le=1e6)]

FLAT = 1e-12


def centred(values: Floats) -> Floats:
    """Exactly 0 for equal values, whose mean may differ from them by rounding."""
    return values - values.mean() if np.ptp(values) >= FLAT else np.zeros_like(values)


def standardised(values: Floats) -> Floats:
    """By the sample standard deviation."""
    return centred(values) / (values.std(ddof=1) + 1e-6) if len(values) > 1 else centred(values)


def within(labels: Iterable[Hashable], values: Floats, scale: Callable[[Floats], Floats]) -> Floats:
    """Apply `scale` to each set of values that share a label."""
    members = defaultdict(list)
    for at, label in enumerate(labels):
        members[label].append(at)
    result = np.zeros_like(values)
    for indices in members.values():
        result[indices] = scale(values[indices])
    return result


def discounted(values: Floats, gamma: float) -> Floats:
    """Each value plus gamma times the result for the next."""
    return np.array(list(accumulate(values[::-1], lambda later, now: now + gamma * later))[::-1])


def like(rows: Rows, flat: Floats) -> list[Floats]:
    """Cut `flat` into the lengths of `rows`."""
    return np.split(flat, np.cumsum([len(row) for row in rows])[:-1])
