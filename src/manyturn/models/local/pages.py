"""The memory of all keys and values, in pages. It grows as pages are first used."""

import torch
from torch import Tensor

from manyturn.models.local.prefixes import PAGE_TOKENS


class Pages:
    """Keys lie transposed, so that attention reads both keys and values as weighted rows.

    Keys are float32, and so then are their scores. Qwen2's reach thousands, which 16 bits garble.
    """

    def __init__(self, layers: int, heads: int, head_size: int, like: Tensor) -> None:
        self.heads, self.head_size = heads, head_size
        exact = like.float()
        self.keys = [exact.new_empty(0, heads, head_size, PAGE_TOKENS) for _ in range(layers)]
        self.values = [like.new_empty(0, heads, PAGE_TOKENS, head_size) for _ in range(layers)]
        self.bytes_per_page = layers * heads * head_size * PAGE_TOKENS * (4 + like.itemsize)
        self.limit = 0
        """Growth stops here, unless more is asked for."""

    def reach(self, count: int) -> None:
        """Have at least so many pages."""
        if count <= len(self.values[-1]):
            return
        size = max(count, min(4 * count, self.limit))
        for layers in (self.keys, self.values):
            for at, old in enumerate(layers):  # One at a time, so that little is held twice.
                if len(old) < size:
                    layers[at] = old.new_empty(size, *old.shape[1:])
                    layers[at][: len(old)] = old

    def copy(self, source: int, target: int) -> None:
        """Copy one page."""
        self.reach(target + 1)
        for kind in (self.keys, self.values):
            torch._foreach_copy_([each[target] for each in kind], [each[source] for each in kind])
