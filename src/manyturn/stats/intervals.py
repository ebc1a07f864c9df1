"""95% intervals and tests for scores and for paired differences."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from math import copysign, sqrt

import numpy as np

from manyturn.core.errors import InputError
from manyturn.stats.inputs import Clusters, Floats, Runs, Scores, numbers, shares
from manyturn.stats.sample import ROUNDING, Sample

ALPHA = 0.05
STRETCH = 3  # chosen by simulation, like the constants of `Sample`
MAX_TRIALS = 1e10  # the beta quantile loses accuracy not far beyond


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
    return score_estimate(Sample.of(Runs.of(scores).means(), clusters))


def score_estimate(sample: Sample) -> Estimate:
    from scipy.special import betaincinv, ndtri

    mean = sample.mean
    if sample.clusters < 2:
        return Estimate(mean, None, sample.clusters)
    padding = sample.pseudo_weight * (mean**2 + (1 - mean) ** 2) / sample.units
    trials = (mean * (1 - mean) + padding) / (sample.variance + padding / sample.units)
    trials = min(trials * (ndtri(ALPHA / 2) / _critical_t(sample.freedom)) ** 2, MAX_TRIALS)
    right, wrong = trials * mean, trials * (1 - mean)
    low = betaincinv(right, wrong + 1, ALPHA / 2) if right else 0.0
    high = betaincinv(right + 1, wrong, 1 - ALPHA / 2) if wrong else 1.0
    return Estimate(mean, (float(low), float(high)), sample.clusters)


def paired_difference(a: Scores, b: Scores, clusters: Clusters = None) -> Difference:
    """The mean score of `b` minus that of `a`, which hold the same tasks in the same order."""
    sample = Sample.of(_differences(a, b), clusters)
    if sample.clusters < 2:
        return Difference(sample.mean, None, None, None, sample.clusters)
    test = _padded_test(sample)
    low, high = test.interval()
    interval = max(low, -1.0), min(high, 1.0)
    return Difference(sample.mean, interval, test.p(), sample.stderr, sample.clusters)


def clustered_t(values: Sequence[float], clusters: Clusters = None) -> Difference:
    """The plain cluster-robust t interval for the mean of `values`, which may be on any scale."""
    return t_estimate(Sample.of(numbers(values, "Values"), clusters))


def t_estimate(sample: Sample) -> Difference:
    if sample.clusters < 2:
        return Difference(sample.mean, None, None, None, sample.clusters)
    test = _TTest(sample.mean, sample.stderr, sample.clusters - 1)
    return Difference(sample.mean, test.interval(), test.p(), sample.stderr, sample.clusters)


def tasks_needed(
    a: Scores, b: Scores, clusters: Clusters = None, *, power: float = 0.8, alpha: float = ALPHA
) -> int | None:
    """How many tasks in all give `paired_difference` this `power`, if the difference seen is real.

    Further tasks are taken to be like the present ones. `None` if no difference was seen.
    """
    from scipy.special import ndtri

    if not all(0 < chance < 1 for chance in numbers([power, alpha], "power and alpha")):
        raise InputError(f"power and alpha must lie between 0 and 1, not {power} and {alpha}.")
    differences = _differences(a, b)
    sample, present = Sample.of(differences, clusters), differences.size
    if not sample.mean:
        return None

    def settles(tasks: int, margin: float) -> bool:
        grown = sample.scaled(tasks / present)
        test = _padded_test(grown)
        critical = _critical_t(grown.freedom, alpha)
        # The estimate and its error vary together from run to run, strongly so if few tasks differ.
        slope = copysign(critical / (2 * test.error), grown.mean)
        scatter = grown.variance - 2 * slope * grown.third_moment + slope**2 * grown.variance_noise
        bar = critical * test.error + margin * sqrt(max(scatter, 0))
        return grown.clusters >= 2 and test.distance > bar

    margin = float(ndtri(power))
    candidates = range(2 if settles(present, 0) else present + 1, 2**62)
    return candidates.start + bisect_left(candidates, True, key=lambda n: settles(n, margin))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjustment for testing several hypotheses at once, in the order given."""
    p = shares(p_values, "p-values")
    order = np.argsort(p)
    p[order] = np.maximum.accumulate(p[order] * np.arange(p.size, 0, -1))
    return [min(float(value), 1.0) for value in p]


def _differences(a: Scores, b: Scores) -> Floats:
    before, after = Runs.of(a).means(), Runs.of(b).means()
    if before.size != after.size:
        raise InputError(
            f"One arm has {before.size} tasks and the other {after.size}. "
            "Give both the same tasks in the same order."
        )
    # The same scores in another order may have means that differ in the last bit.
    return np.where(np.abs(after - before) > ROUNDING, after - before, 0.0)


def _padded_test(sample: Sample) -> "_TTest":
    """The test of a difference, once pseudo-observations at -1 and 1 have joined the sample.

    An extreme may yet strike a whole cluster, or a large one, so the long tail is stretched.
    """
    total = sample.units + 2 * sample.pseudo_weight
    share = sample.units / total
    padding = 2 * sample.pseudo_weight / total * (1 + share * sample.mean**2) / max(total - 1, 1)
    variance = share**2 * sample.variance + padding
    stretch = sample.lumpiness * sample.third_moment / variance
    return _TTest(share * sample.mean, sqrt(variance), sample.freedom, STRETCH * stretch)


def _critical_t(freedom: float, alpha: float = ALPHA) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, alpha / 2))


@dataclass(frozen=True, slots=True)
class _TTest:
    centre: float
    error: float
    freedom: float
    stretch: float = 0.0
    """Moves one end of the interval outwards: the lower if negative, else the upper."""

    @property
    def distance(self) -> float:
        """How far the centre is from zero, less any stretch towards zero."""
        return max(self.centre + min(self.stretch, 0), -self.centre - max(self.stretch, 0), 0)

    def interval(self) -> tuple[float, float]:
        reach = _critical_t(self.freedom) * self.error
        low, high = sorted([self.centre, self.centre + self.stretch])
        return low - reach, high + reach

    def p(self) -> float:
        from scipy.special import stdtr

        if not self.error:
            return float(not self.distance)
        return 2 * float(stdtr(self.freedom, -self.distance / self.error))
