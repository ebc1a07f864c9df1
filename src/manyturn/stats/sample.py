"""What an interval needs to know of one value a task, with the cluster as the unit.

The plain t interval is too narrow when a few tasks carry all the variance, since a sample that
happens to lack them looks certain. So the intervals add a pseudo-observation at each end of the
scale, whose weight fades as more tasks bear witness to the variance. The constants were
chosen by simulation: run benchmarks/coverage.py after changing one.
"""

from dataclasses import dataclass, replace
from math import exp, sqrt
from typing import Self

import numpy as np

from manyturn.core.errors import InputError
from manyturn.stats.inputs import Clusters, Floats, cluster_codes

ROUNDING = 1e-12
FADE_WITNESSES = 6
TRUST_WITNESSES = 2
SHARING = 0.4


@dataclass(frozen=True, slots=True)
class Sample:
    """The mean of the values, and how far it can be trusted."""

    mean: float
    clusters: int
    size: float
    """Kish's effective number of clusters, which is lower when their sizes differ."""
    independent: float
    """How many independent tasks the values seem to be worth: from `size` to all of them."""
    stderr: float = 0.0
    """The plain cluster-robust one."""
    variance: float = 0.0
    """Of the mean: bias-reduced (CR2), and never less than if the tasks were independent."""
    witnesses: float = 0.0
    """The effective number of independent tasks that carry the variance."""
    lumpiness: float = 0.0
    """0 for lone tasks; it grows as tasks share clusters, and as the clusters' sizes differ."""
    third_moment: float = 0.0
    """Of the mean."""
    variance_noise: float = 0.0
    """The variance of `variance`."""

    @classmethod
    def of(cls, values: Floats, clusters: Clusters) -> Self:
        """Summarise `values`, one a task."""
        if not (tasks := values.size):
            raise InputError("There are no values. Give at least one.")
        codes = cluster_codes(clusters, tasks)
        weights = np.bincount(codes) / tasks
        count, size = weights.size, 1 / float(weights @ weights)
        mean = float(values.sum()) / tasks
        mean = mean if abs(mean) > ROUNDING * np.abs(values).max() else 0.0
        deviations = (values - mean) / tasks
        squares = deviations**2
        if count < 2 or sqrt(total := float(squares.sum())) <= ROUNDING * abs(mean) / tasks**0.5:
            return cls(mean, count, size, size)
        residuals = np.bincount(codes, weights=deviations)
        unclustered = total * tasks / (tasks - 1)
        variance = max(float(residuals**2 @ (1 / (1 - weights))), unclustered)
        independent = max(tasks * unclustered / variance, size)
        return cls(
            mean,
            count,
            size,
            independent,
            stderr=sqrt(residuals @ residuals * count / (count - 1)),
            variance=variance,
            witnesses=independent / tasks / float(np.square(squares / total).sum()),
            lumpiness=max(count / size - 1, SHARING * (1 - count / tasks)),
            third_moment=float(residuals**2 @ residuals),
            variance_noise=count * float(np.var(residuals**2)),
        )

    @property
    def freedom(self) -> float:
        """Degrees of freedom for the t distribution."""
        return max(self.size - 1, 1)

    @property
    def pseudo_weight(self) -> float:
        """What each pseudo-observation counts for: 1 if all values are equal, and then less."""
        return exp(-self.witnesses / FADE_WITNESSES)

    @property
    def units(self) -> float:
        """How many observations the pseudo-observations join.

        Until some variance shows that a cluster's tasks differ, a whole cluster may fail as one.
        """
        trust = self.witnesses**2 / (self.witnesses**2 + TRUST_WITNESSES**2)
        return float(self.size * (self.independent / self.size) ** trust)

    def scaled(self, factor: float) -> Self:
        """What to expect of `factor` times as many clusters like these."""
        return replace(
            self,
            clusters=int(self.clusters * factor + ROUNDING),
            size=self.size * factor,
            independent=self.independent * factor,
            stderr=self.stderr / sqrt(factor),
            variance=self.variance / factor,
            witnesses=self.witnesses * factor,
            third_moment=self.third_moment / factor**2,
            variance_noise=self.variance_noise / factor**3,
        )
