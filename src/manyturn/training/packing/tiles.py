"""Covers the pairs of queries and keys that attend with rectangles, most of which need no mask."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from manyturn.training.packing.tree import Ints

# Below this many queries or keys, a further call costs more than the pairs that it saves.
_SMALL = 128


@dataclass(frozen=True, slots=True)
class Tile:
    queries: slice
    keys: slice | Tensor
    mask: Tensor | None
    """[queries, keys], added to the scores."""


def split_tiles(seen: NDArray[np.bool_], first: int, keys: Ints, like: Tensor) -> Iterator[Tile]:
    """Keys that all these queries see are one tile. The rest go to each half of the queries."""
    common, rest = seen.all(0), seen.any(0)
    if common.sum() >= _SMALL:
        yield whole_tile(seen[:, common], first, keys[common], like)
        rest &= ~common
    if not rest.any():
        return
    seen, keys, half = seen[:, rest], keys[rest], len(seen) // 2
    if len(seen) <= _SMALL:
        yield whole_tile(seen, first, keys, like)
    else:
        yield from split_tiles(seen[:half], first, keys, like)
        yield from split_tiles(seen[half:], first + half, keys, like)


def whole_tile(seen: NDArray[np.bool_], first: int, keys: Ints, like: Tensor) -> Tile:
    """One tile for the queries from number `first`, with every key that any of them sees."""
    used = seen.any(0)
    seen, keys = seen[:, used], keys[used]
    mask = None
    if not seen.all():
        hidden = torch.from_numpy(~seen).to(like.device)
        # Finite, so that a query that sees nothing here gets no weight here, and no NaN.
        mask = like.new_zeros(seen.shape).masked_fill_(hidden, torch.finfo(like.dtype).min / 2)
    run = slice(int(keys[0]), int(keys[-1]) + 1)
    chosen = run if run.stop - run.start == len(keys) else torch.from_numpy(keys).to(like.device)
    return Tile(slice(first, first + len(seen)), chosen, mask)
