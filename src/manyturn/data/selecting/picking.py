"""Filling a subset with good items of many kinds."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from manyturn.data.selecting.items import Shelf

MAX_GROUPS = 256
_DIMENSIONS = 128


def picked(
    shelf: Shelf, numbers: Sequence[int], keep: int | None, keep_tokens: int | None
) -> list[int]:
    """The items that fit. The choice depends on their content, and not on their order.

    Items are grouped by their words. The n-th best of a group is worth its quality over the
    square root of n, so the groups take turns, and a good second beats a poor first.
    """
    total = sum(shelf.tokens[number] for number in numbers)
    most = min(keep or len(numbers), len(numbers))
    room = total if keep_tokens is None else keep_tokens
    if most == len(numbers) and total <= room:
        return list(numbers)
    rows = np.array(numbers)
    qualities = shelf.qualities()
    rows = rows[np.lexsort((np.array(shelf.exact)[rows], -qualities[rows]))]
    expected = min(most, math.ceil(len(rows) * room / total))
    groups, centres = _grouped(_vectors(shelf, rows.tolist()), min(expected, MAX_GROUPS))
    ranks = _ranks(groups, np.lexsort((~centres, -qualities[rows], groups)))
    worth = qualities[rows] / np.sqrt(1 + ranks)
    chosen: list[int] = []
    for number in rows[np.lexsort((groups, ranks, -worth))].tolist():
        if len(chosen) < most and shelf.tokens[number] <= room:
            chosen.append(number)
            room -= shelf.tokens[number]
    return sorted(chosen)


def _vectors(shelf: Shelf, numbers: Sequence[int]) -> NDArray[np.float32]:
    """Each item's set of words, hashed with signs into a unit vector."""
    vectors = np.empty((len(numbers), _DIMENSIONS), np.float32)
    for row, number in enumerate(numbers):
        # Multiplying spreads the bits: those of a CRC are alike for words that are alike.
        words = np.unique(shelf[number].hashes()) * np.uint32(0x9E3779B1) >> np.uint32(24)
        counts = np.bincount(words, minlength=2 * _DIMENSIONS)
        vectors[row] = counts[:_DIMENSIONS] - counts[_DIMENSIONS:]
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1)[:, None]
    return vectors


def _grouped(
    vectors: NDArray[np.float32], count: int
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Each row's group, and which rows are centres, by farthest-first traversal (Gonzalez, 1985).

    Unlike k-means, it gives a topic no more centres for having more rows.
    """
    nearness = np.full(len(vectors), -np.inf, np.float32)
    groups, centres = np.zeros(len(vectors), np.int64), np.zeros(len(vectors), np.bool_)
    for group in range(count):
        centre = int(nearness.argmin())
        cosines = (vectors @ vectors[centre]).round(4)  # Sums differ in their last bits by machine.
        cosines[centre], centres[centre] = np.inf, True
        nearer = cosines > nearness
        groups[nearer], nearness[nearer] = group, cosines[nearer]
    return groups, centres


def _ranks(groups: NDArray[np.int64], order: NDArray[np.intp]) -> NDArray[np.int64]:
    """Each row's place in its group, from 0, given an order that keeps groups together."""
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
