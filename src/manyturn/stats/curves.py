"""Means by turn or by any other whole number, and the resampling of clusters."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec import Struct

from manyturn.stats.inputs import Floats, Ints
from manyturn.stats.intervals import score_estimate, t_estimate
from manyturn.stats.sample import Sample

if TYPE_CHECKING:
    from numpy.random import Generator

DRAWS = 2000
MAX_RESAMPLED = 500


class Point(Struct, frozen=True):
    """A mean in which tasks weigh equally, with its 95% interval. One cluster gives none."""

    at: int
    value: float
    interval: tuple[float, float] | None
    episodes: int


class Units(NamedTuple):
    tasks: Ints
    """The task of each value, as an index into `clusters`."""
    clusters: Ints


def means_by(keys: Ints, values: Floats, units: Units, *, shares: bool = True) -> tuple[Point, ...]:
    """A point for each key that occurs. `shares` says that the values lie from 0 to 1."""
    cells, cell_of = np.unique(keys * units.clusters.size + units.tasks, return_inverse=True)
    counts = np.bincount(cell_of)
    means = np.bincount(cell_of, values) / counts
    cell_keys, tasks = np.divmod(cells, units.clusters.size)
    present, starts = np.unique(cell_keys, return_index=True)
    points = []
    for key, own in zip(present, map(slice, starts, [*starts[1:], None]), strict=True):
        sample = Sample.of(means[own], units.clusters[tasks[own]])
        interval = (score_estimate if shares else t_estimate)(sample).interval
        points.append(Point(int(key), sample.mean, interval, int(counts[own].sum())))
    return tuple(points)


def resample(clusters: Ints, rng: "Generator") -> tuple[Ints, Floats]:
    """A cluster bootstrap: each value's block, and how often each of `DRAWS` draws has each block.

    A block is a cluster. Very many are dealt at random into `MAX_RESAMPLED` blocks, which are as
    independent as the clusters, so the spread is the same and the time no longer grows.
    """
    labels, codes = np.unique(clusters, return_inverse=True)
    count = min(labels.size, MAX_RESAMPLED)
    blocks = codes if labels.size == count else (rng.permutation(labels.size) % count)[codes]
    drawn = rng.integers(count, size=(DRAWS, count)) + count * np.arange(DRAWS)[:, None]
    times = np.bincount(drawn.ravel(), minlength=DRAWS * count).reshape(DRAWS, count)
    return blocks, times.astype(np.float64)
