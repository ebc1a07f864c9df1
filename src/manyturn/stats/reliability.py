"""How a task's scores vary over repeats. Each figure is taken per task, then averaged."""

from collections import Counter
from collections.abc import Hashable, Sequence
from numbers import Integral

import numpy as np

from manyturn.core.episodes import SUCCESS
from manyturn.core.errors import InputError
from manyturn.core.hashing import as_builtin
from manyturn.stats.inputs import Floats, Ints, Runs, Scores


def aptitude(scores: Scores) -> float:
    """The best case: the mean over tasks of the 90th percentile of a task's scores."""
    return float(_quantile(_sorted(Runs.of(scores)), 0.9).mean())


def unreliability(scores: Scores) -> float | None:
    """The mean gap from a task's 10th to its 90th percentile, over the tasks that were repeated."""
    runs = _sorted(Runs.of(scores))
    gaps = (_quantile(runs, 0.9) - _quantile(runs, 0.1))[runs.counts > 1]
    return float(gaps.mean()) if gaps.size else None


def pass_at_k(scores: Scores, k: int) -> float:
    """The unbiased chance that at least one of `k` runs of a task gets full marks."""
    runs = Runs.of(scores)
    return 1 - _chance_of_only(runs.counts - _passes(runs), runs.counts, k)


def pass_hat_k(scores: Scores, k: int) -> float:
    """The unbiased chance that all of `k` runs of a task get full marks."""
    runs = Runs.of(scores)
    return _chance_of_only(_passes(runs), runs.counts, k)


def noise_floor(outcomes: Sequence[Hashable]) -> float:
    """The share of pairs that disagree, among the outcomes of one unchanged condition."""
    try:
        counts = Counter(map(as_builtin, outcomes))
    except TypeError as error:
        raise InputError("Outcomes must be a list of hashable values, such as answers.") from error
    if (runs := counts.total()) < 2:
        raise InputError(f"A noise floor needs two or more outcomes, not {runs}. Add repeats.")
    return 1 - sum(count * (count - 1) for count in counts.values()) / (runs * (runs - 1))


def _sorted(runs: Runs) -> Runs:
    tasks = np.repeat(np.arange(runs.counts.size), runs.counts)
    return Runs(runs.values[np.lexsort((runs.values, tasks))], runs.counts)


def _quantile(ordered: Runs, level: float) -> Floats:
    position = level * (ordered.counts - 1)
    below = ordered.values[ordered.starts + np.floor(position).astype(np.intp)]
    above = ordered.values[ordered.starts + np.ceil(position).astype(np.intp)]
    quantiles: Floats = below + (above - below) * (position % 1)
    return quantiles


def _passes(runs: Runs) -> Ints:
    return np.add.reduceat((runs.values >= SUCCESS).astype(np.intp), runs.starts)


def _chance_of_only(marked: Ints, counts: Ints, k: int) -> float:
    """The mean of C(marked, k) / C(counts, k), as a product of ratios that cannot overflow."""
    if not isinstance(k, Integral) or not 1 <= k <= counts.min():
        raise InputError(
            f"k must be a whole number from 1 to {counts.min()}, the fewest repeats that a task "
            f"has, not {k!r}. Lower it, or add repeats."
        )
    drawn = np.arange(k)
    ratios = np.maximum(marked[:, None] - drawn, 0) / (counts[:, None] - drawn)
    return float(ratios.prod(axis=1).mean())
