"""Dividing a batch's rows among calls of the packer, where one call for all would not do."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from manyturn.training.learning.batch import Batch
from manyturn.training.packing import Packer

_BACKWARD = 3  # What a pass forward and backward costs, in passes forward.


class Bundle(NamedTuple):
    rows: list[int]
    """Indexes in the batch, ascending."""
    read_first: bool = False
    """Whether its passes need each other's outputs, which takes one more pass forward."""


def by_targets(batch: Batch, rows: Sequence[int], most: int) -> list[Bundle]:
    """Bundles with few enough targets that a distribution over the vocabulary fits for each."""
    bundles: list[Bundle] = []
    room = 0
    for at in rows:
        size = len(batch.rows[at].ids) - batch.rows[at].start
        if not bundles or size > room:
            bundles.append(Bundle([]))
            room = most
        bundles[-1].rows.append(at)
        room -= size
    return bundles


def by_groups(batch: Batch, rows: Sequence[int], packer: Packer) -> list[Bundle]:
    """Whole groups, as many as fit in one pass, which then has all that their gradients need.

    Where groups share a long prefix, it is cheaper to compute that once and read everything first.
    """

    def passes(chosen: Sequence[int]) -> list[int]:
        return packer.plan([batch.rows[at] for at in chosen])

    members = defaultdict(list)
    for at in rows:
        members[batch.groups[at]].append(at)
    small: list[list[int]] = []
    large: list[int] = []
    for group in members.values():
        if small and len(passes(small[-1] + group)) == 1:
            small[-1] += group
        elif len(passes(group)) == 1:
            small.append(group)
        else:
            large += group

    def cost(bundles: list[Bundle]) -> int:
        return sum((_BACKWARD + each.read_first) * sum(passes(each.rows)) for each in bundles)

    apart = [*(Bundle(sorted(each)) for each in small), Bundle(sorted(large), read_first=True)]
    cheaper = min(apart, [Bundle(list(rows), read_first=True)], key=cost)
    return [each for each in cheaper if each.rows]
