"""The prefix tree of some rows, as flat arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from manyturn.training.packing.rows import Row

Ints: TypeAlias = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Tree:
    """Tokens are numbered depth first, so the subtree of token t is `range(t, ends[t])`."""

    ids: Ints
    positions: Ints
    ends: Ints
    predictors: Ints
    """For each target, the token before it."""

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        """The last token of a row predicts nothing, so only a longer row puts it in the tree."""
        inputs = {at: row.ids[:-1] for at, row in enumerate(rows) if row.start < len(row.ids)}
        path = previous = none = np.empty(0, np.int64)
        ids, positions, predictors = [none], [none], [none] * len(rows)
        closed: list[tuple[Ints, int]] = []
        count = 0
        # In sorted order, a row shares no more with any earlier one than with the one before it.
        for at in sorted(inputs, key=inputs.__getitem__):
            row = np.array(inputs[at], np.int64)
            shared = _shared_length(previous, row)
            ids.append(row[shared:].copy())
            positions.append(np.arange(shared, len(row)))
            closed.append((path[shared:].copy(), count))
            path = np.concatenate([path[:shared], count + np.arange(len(row) - shared)])
            predictors[at] = path[rows[at].start - 1 :].copy()
            previous, count = row, count + len(row) - shared
        ends = np.full(count, count)
        for tokens, end in closed:
            ends[tokens] = end
        flat = np.concatenate
        return cls(flat(ids), flat(positions), ends, flat([none, *predictors]))

    def size(self, token: int) -> int:
        return int(self.ends[token]) - token

    def roots(self) -> Iterator[int]:
        return self._siblings(0, len(self.ids))

    def children(self, token: int) -> Iterator[int]:
        return self._siblings(token + 1, int(self.ends[token]))

    def sees(self, readers: Ints, tokens: Ints, window: int | None) -> NDArray[np.bool_]:
        """[readers, tokens]: a token attends to itself and its ancestors, within the window."""
        seen = (tokens <= readers[:, None]) & (readers[:, None] < self.ends[tokens])
        if window:
            seen &= self.positions[readers, None] - window < self.positions[tokens]
        return seen

    def _siblings(self, token: int, end: int) -> Iterator[int]:
        while token < end:
            yield token
            token = int(self.ends[token])


def _shared_length(a: Ints, b: Ints) -> int:
    length = min(len(a), len(b))
    differences = np.flatnonzero(a[:length] != b[:length])
    return int(differences[0]) if len(differences) else length
