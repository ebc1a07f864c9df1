"""Whether a value changes along conversations, whose turns are not independent of each other.

Each function takes a value, its turn and its conversation's number, in the order of speaking.
"""

from math import sqrt

import numpy as np
from msgspec import Struct

from manyturn.stats.curves import resample
from manyturn.stats.inputs import Floats, Ints
from manyturn.stats.intervals import ALPHA
from manyturn.stats.turns import effective_sample_size

MIN_TRANSITIONS = 10


class Trend(Struct, frozen=True):
    """The change from one turn to the next, within a conversation."""

    slope: float
    interval: tuple[float, float]
    p: float
    values: int
    effective_values: float
    """How many independent values they are worth."""


def trend(values: Floats, turns: Ints, conversations: Ints, clusters: Ints) -> Trend | None:
    """The more cautious of a t-test at the effective sample size and a bootstrap of clusters.

    Turns are centred in each conversation, so long ones that are simply harder make no trend.
    """
    from scipy.special import stdtr, stdtrit

    lengths = np.bincount(conversations)[conversations]
    several = lengths > 1
    x = (turns - np.bincount(conversations, turns)[conversations] / lengths)[several]
    values, conversations, clusters = values[several], conversations[several], clusters[several]
    if not x.size or np.ptp(values) == 0 or np.ptp(clusters) == 0:
        return None
    y = values - values.mean()
    effective = effective_sample_size(y.size, autocorrelation(values, conversations))
    if (freedom := effective - 2) <= 0:
        return None
    xx, xy, yy = float(x @ x), float(x @ y), float(y @ y)
    slope = xy / xx
    error = sqrt(max(yy / xx - slope**2, 0) / freedom)
    reach = -float(stdtrit(freedom, ALPHA / 2)) * error
    p = 2 * float(stdtr(freedom, -abs(slope) / error)) if error else 0.0

    blocks, times = resample(clusters, np.random.default_rng(0))
    slopes = times @ np.bincount(blocks, x * y) / (times @ np.bincount(blocks, x * x))
    low, high = np.quantile(slopes, [ALPHA / 2, 1 - ALPHA / 2]).tolist()
    p = min(1.0, max(p, 2 * float((slopes * slope <= 0).mean())))
    return Trend(slope, (min(low, slope - reach), max(high, slope + reach)), p, y.size, effective)


def autocorrelation(values: Floats, conversations: Ints) -> float:
    """At lag 1, about the overall mean. No pair crosses from one conversation to another."""
    y = values - values.mean()
    return float((y[:-1] * y[1:])[np.diff(conversations) == 0].sum() / (y @ y))


def equilibrium(values: Floats, turns: Ints, conversations: Ints) -> float | None:
    """Where the fit `change = a + b * value` comes to rest; `None` if it does not."""
    follows = (np.diff(conversations) == 0) & (np.diff(turns) == 1)
    before, change = values[:-1][follows], np.diff(values)[follows]
    if before.size < MIN_TRANSITIONS or np.ptp(before) == 0:
        return None
    x = before - before.mean()
    b = float(x @ change / (x @ x))
    return float(before.mean() - change.mean() / b) if -2 < b < -1e-9 else None
