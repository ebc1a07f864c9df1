"""95% intervals and tests for scores and paired differences, with the cluster as the unit.

The plain t interval is too narrow when a few clusters carry all the variance, since a sample that
happens to lack them looks certain. So both intervals here add a pseudo-cluster at each end of the
scale, whose weight fades as more clusters bear witness to the variance.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import sqrt
from typing import Self

import numpy as np

from manyturn.core.errors import InputError
from manyturn.stats.inputs import Clusters, Floats, Runs, Scores, cluster_codes, numbers, shares

ALPHA = 0.05
ROUNDING = 1e-12
FADE_WITNESSES = 12


@dataclass(frozen=True, slots=True)
class Estimate:
    """A mean score. One cluster gives no interval."""

    value: float
    interval: tuple[float, float] | None
    clusters: int


@dataclass(frozen=True, slots=True)
class Difference:
    """A mean difference. `p` is two-sided, and below 0.05 just when `interval` excludes zero."""

    delta: float
    interval: tuple[float, float] | None
    p: float | None
    stderr: float | None
    """The plain cluster-robust standard error."""
    clusters: int


def mean_score(scores: Scores, clusters: Clusters = None) -> Estimate:
    """The mean of the tasks' mean scores, with a binomial interval at the effective sample size."""
    from scipy.special import betaincinv, ndtri

    sample = _Sample.of(Runs.of(scores).means(), clusters)
    mean = sample.mean
    if sample.clusters < 2:
        return Estimate(mean, None, sample.clusters)
    padding = sample.pseudo_weight * (mean**2 + (1 - mean) ** 2) / sample.size
    trials = (mean * (1 - mean) + padding) / (sample.variance + padding / sample.size)
    trials *= (ndtri(1 - ALPHA / 2) / _critical_t(sample.freedom)) ** 2
    right, wrong = trials * mean, trials * (1 - mean)
    low = betaincinv(right, wrong + 1, ALPHA / 2) if right else 0.0
    high = betaincinv(right + 1, wrong, 1 - ALPHA / 2) if wrong else 1.0
    return Estimate(mean, (float(low), float(high)), sample.clusters)


def paired_difference(a: Scores, b: Scores, clusters: Clusters = None) -> Difference:
    """The mean score of `b` minus that of `a`, which hold the same tasks in the same order."""
    sample = _Sample.of(_differences(a, b), clusters)
    if sample.clusters < 2:
        return Difference(sample.mean, None, None, None, sample.clusters)
    (low, high), p = _t_test(*sample.padded(), sample.freedom)
    interval = max(low, -1.0), min(high, 1.0)
    return Difference(sample.mean, interval, p, sample.stderr, sample.clusters)


def clustered_t(values: Sequence[float], clusters: Clusters = None) -> Difference:
    """The plain cluster-robust t interval for the mean of `values`, which may be on any scale."""
    sample = _Sample.of(numbers(values, "Values"), clusters)
    if sample.clusters < 2:
        return Difference(sample.mean, None, None, None, sample.clusters)
    interval, p = _t_test(sample.mean, sample.stderr, sample.clusters - 1)
    return Difference(sample.mean, interval, p, sample.stderr, sample.clusters)


def tasks_needed(
    a: Scores, b: Scores, clusters: Clusters = None, power: float = 0.8, alpha: float = ALPHA
) -> int | None:
    """How many tasks in all give `paired_difference` this `power`, if the difference seen is real.

    Further tasks are taken to be like the present ones. `None` if no difference was seen.
    """
    from scipy.special import ndtri

    if not all(0 < chance < 1 for chance in numbers([power, alpha], "power and alpha")):
        raise InputError(f"power and alpha must lie between 0 and 1, not {power} and {alpha}.")
    differences = _differences(a, b)
    sample, present = _Sample.of(differences, clusters), differences.size
    if not sample.mean:
        return None

    def settles(tasks: int, margin: float) -> bool:
        grown = sample.scaled(tasks / present)
        centre, error = grown.padded()
        bar = _critical_t(grown.freedom, alpha) * error + margin * sqrt(grown.variance)
        return tasks * sample.clusters >= 2 * present and abs(centre) > bar

    margin = float(ndtri(power))
    candidates = range(2 if settles(present, 0) else present + 1, 2**62)
    return candidates.start + bisect_left(candidates, True, key=lambda n: settles(n, margin))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjustment for testing several hypotheses at once, in the order given."""
    p = shares(p_values, "p-values")
    order = np.argsort(p)
    p[order] = np.maximum.accumulate(p[order] * np.arange(p.size, 0, -1))
    return [min(float(value), 1.0) for value in p]


@dataclass(frozen=True, slots=True)
class _Sample:
    """What the intervals need to know of one value a task."""

    mean: float
    clusters: int
    stderr: float
    variance: float
    """Of the mean, corrected for the pull of large clusters on it (CR2)."""
    size: float
    """Kish's effective number of clusters, which is lower when their sizes differ."""
    witnesses: float
    """The effective number of clusters that carry the variance; 0 if there is none."""

    @classmethod
    def of(cls, values: Floats, clusters: Clusters) -> Self:
        if not values.size:
            raise InputError("There are no values. Give at least one.")
        codes = cluster_codes(clusters, values.size)
        weights = np.bincount(codes) / values.size
        count, mean = weights.size, float(values.mean())
        noise = ROUNDING * float(np.abs(values).max())
        mean = mean if abs(mean) > noise else 0.0
        size = 1 / float(np.square(weights).sum())
        residuals = np.bincount(codes, weights=values - mean) / values.size
        if count < 2 or np.abs(residuals / weights).max() <= noise:
            return cls(mean, count, 0.0, 0.0, size, 0.0)
        squares = np.square(residuals)
        stderr = sqrt(squares.sum() * count / (count - 1))
        variance = float((squares / (1 - weights)).sum())
        witnesses = 1 / float(np.square(squares / squares.sum()).sum())
        return cls(mean, count, stderr, variance, size, witnesses)

    @property
    def freedom(self) -> float:
        return max(self.size - 1, 1)

    @property
    def pseudo_weight(self) -> float:
        return 1 / (1 + (self.witnesses / FADE_WITNESSES) ** 4)

    def padded(self) -> tuple[float, float]:
        """The mean and its standard error once pseudo-clusters at -1 and 1 are added."""
        total = self.size + 2 * self.pseudo_weight
        share = self.size / total
        spread = (1 - share) * (1 + share * self.mean**2)
        return share * self.mean, sqrt(share**2 * self.variance + spread / max(total - 1, 1))

    def scaled(self, factor: float) -> Self:
        """What to expect of `factor` times as many clusters like these."""
        size, witnesses = self.size * factor, self.witnesses * factor
        return replace(self, variance=self.variance / factor, size=size, witnesses=witnesses)


def _differences(a: Scores, b: Scores) -> Floats:
    before, after = Runs.of(a).means(), Runs.of(b).means()
    if before.size != after.size:
        raise InputError(
            f"One arm has {before.size} tasks and the other {after.size}. "
            "Give both the same tasks in the same order."
        )
    # The same scores in another order may have means that differ in the last bit.
    return np.where(np.abs(after - before) > ROUNDING, after - before, 0.0)


def _critical_t(freedom: float, alpha: float = ALPHA) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, alpha / 2))


def _t_test(centre: float, error: float, freedom: float) -> tuple[tuple[float, float], float]:
    from scipy.special import stdtr

    reach = _critical_t(freedom) * error
    p = 2 * float(stdtr(freedom, -abs(centre) / error)) if error else float(centre == 0)
    return (centre - reach, centre + reach), p
