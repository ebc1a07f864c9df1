"""From a caller's sequences to checked arrays."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from manyturn.core.errors import InputError
from manyturn.core.hashing import as_builtin

Scores: TypeAlias = Sequence[Sequence[float]]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Clusters: TypeAlias = Sequence[Hashable] | Ints | None


@dataclass(frozen=True, slots=True)
class Runs:
    """Every task's scores end to end, so that ragged input needs neither padding nor a loop."""

    values: Floats
    counts: Ints

    @classmethod
    def of(cls, scores: Scores) -> Self:
        """Check and flatten `scores`."""
        try:
            counts = np.fromiter(map(len, scores), np.intp)
        except TypeError as error:
            raise InputError(
                "Scores must be one list of repeats for each task, such as [[1, 0], [1, 1]]."
            ) from error
        if not counts.size:
            raise InputError("There are no scores. Give at least one task.")
        if not counts.all():
            raise InputError(f"The task at index {counts.argmin()} has no scores. Leave it out.")
        return cls(shares(chain.from_iterable(scores), "Scores"), counts)

    @property
    def starts(self) -> Ints:
        """Where each task's scores begin in `values`."""
        return np.cumsum(self.counts) - self.counts

    def means(self) -> Floats:
        """Each task's mean score."""
        return np.add.reduceat(self.values, self.starts) / self.counts


def numbers(values: Iterable[float], what: str) -> Floats:
    """`values` as a flat array of finite numbers."""
    try:
        array = np.array(list(values))
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a flat list of numbers.") from error
    if array.ndim != 1 or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise InputError(f"{what} must be finite numbers. Leave out any that are missing.")
    return array.astype(np.float64)


def shares(values: Iterable[float], what: str) -> Floats:
    """`values` as a flat array of numbers from 0 to 1."""
    array = numbers(values, what)
    if (outside := array[(array < 0) | (array > 1)]).size:
        raise InputError(f"{what} must lie between 0 and 1, not {outside[0]}. Rescale them.")
    return array


def cluster_codes(clusters: Clusters, tasks: int) -> Ints:
    """Each task's cluster as a number from 0. Without labels, each task is its own cluster."""
    if clusters is None:
        return np.arange(tasks)
    if (
        isinstance(clusters, np.ndarray)
        and clusters.dtype == np.intp
        and clusters.shape == (tasks,)
    ):
        return np.unique(clusters, return_inverse=True)[1]
    seen: dict[Hashable, int] = {}
    try:
        labels = map(as_builtin, clusters)
        codes = np.array([seen.setdefault(label, len(seen)) for label in labels], np.intp)
    except TypeError as error:
        raise InputError("Clusters must be a list of hashable labels, such as strings.") from error
    if codes.size != tasks:
        raise InputError(f"{codes.size} cluster labels came with {tasks} tasks. Give one a task.")
    return codes
