"""The attention of a packed pass, in which a token sees only itself and its ancestors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from manyturn.training.packing.kernels import Job, States, TiledAttention, can_merge
from manyturn.training.packing.passes import Pass
from manyturn.training.packing.tiles import Tile, split_tiles, whole_tile
from manyturn.training.packing.tree import Ints, Tree

IMPLEMENTATION = "manyturn_tree"
_MOST_QUERIES = 1024  # Of a tile. It bounds a mask, and the work that a mask wastes.


class Path:
    """Each layer's states along the path that a walk over the tree has reached."""

    def __init__(self, tree: Tree, passes: list[Pass]) -> None:
        self.tree = tree
        self._room = max((len(each.context) + each.tokens.size for each in passes), default=0)
        self._states: dict[nn.Module, States] = {}

    def states(self, layer: nn.Module, key: Tensor, value: Tensor) -> States:
        if layer not in self._states:
            self._states[layer] = States(key, value, self._room)
        return self._states[layer]


class Attention:
    """Called by each layer of one pass."""

    def __init__(self, path: Path, one: Pass, keep: Tensor, last: nn.Module) -> None:
        self._path, self._pass, self._keep, self._last = path, one, keep, last
        self._keys = np.concatenate([one.context, one.tokens[0]])
        self._tiles: dict[tuple[object, ...], list[Tile]] = {}

    def __call__(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, **asked: Any
    ) -> Tensor:
        """From [1, heads, tokens, size] to [1, tokens, heads, size]."""
        device = query.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        query, key, value = (
            torch.unflatten(each[0].to(dtype or value.dtype), 0, (key.shape[1], -1))
            for each in (query, key, value)
        )
        readers = self._pass.tokens[0]
        is_last = layer is self._last
        if is_last:  # No later layer reads the other positions.
            readers, query = readers[self._pass.keep], query.index_select(2, self._keep)
        window, merges = asked.get("sliding_window"), can_merge(key, value)
        if (kind := (is_last, window, merges, query.dtype)) not in self._tiles:
            self._tiles[kind] = self._cover(readers, window, merges, query)
        job = Job(
            states=self._path.states(layer, key, value),
            own=slice(len(self._pass.context), len(self._keys)),
            tiles=self._tiles[kind],
            scale=asked.get("scaling") or query.shape[-1] ** -0.5,
            merges=merges,
        )
        output: Tensor = TiledAttention.apply(query, key, value, job)  # type: ignore[no-untyped-call]
        output = output.permute(2, 0, 1, 3).flatten(1, 2)
        if is_last:
            whole = output.new_zeros(key.shape[2], *output.shape[1:])
            output = whole.index_copy(0, self._keep, output)
        return output[None]

    def _cover(self, readers: Ints, window: int | None, merges: bool, like: Tensor) -> list[Tile]:
        tiles: list[Tile] = []
        places = np.arange(len(self._keys))
        for first in range(0, len(readers), _MOST_QUERIES):
            seen = self._path.tree.sees(readers[first : first + _MOST_QUERIES], self._keys, window)
            block = seen, first, places, like
            tiles += split_tiles(*block) if merges else [whole_tile(*block)]
        return tiles


def _attention(
    layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **asked: Any
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise NotImplementedError("a mask of the model's own")
    return asked["attend"](layer, query, key, value, **asked), None


AttentionInterface.register(IMPLEMENTATION, _attention)
