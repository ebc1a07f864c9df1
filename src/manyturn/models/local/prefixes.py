"""The prefix cache: a radix tree of token ids that holds each token's keys and values once."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from torch import Tensor


@dataclass(eq=False, slots=True)
class _Node:
    ids: list[int]
    states: Tensor  # [..., len(ids), head size]
    siblings: dict[int, "_Node"]
    children: dict[int, "_Node"] = field(default_factory=dict)


class PrefixCache:
    """States are copied in and out, so anything may be evicted at any time."""

    def __init__(self) -> None:
        self.tokens = 0
        self._roots: dict[int, _Node] = {}
        # Least recently used first. A node is always behind its children, so the first is a leaf.
        self._by_age: OrderedDict[_Node, None] = OrderedDict()

    def match(self, ids: list[int]) -> int:
        """How many of the leading ids it holds."""
        return max((end for _, _, end in self._walk(ids)), default=0)

    def load(self, ids: list[int], states: Tensor) -> int:
        """Fill `states` for as many of the leading ids as it holds, and say how many."""
        path, end = [], 0
        for node, start, end in self._walk(ids):
            states[..., start:end, :] = node.states[..., : end - start, :]
            path.append(node)
        self._touch(path)
        return end

    def store(self, ids: list[int], states: Tensor) -> None:
        """Keep the states of these ids."""
        path, end = [], 0
        for node, start, end in list(self._walk(ids)):
            branches = end - start < len(node.ids) and end < len(ids)
            path.append(self._split(node, end - start) if branches else node)
        if end < len(ids):
            siblings = path[-1].children if path else self._roots
            siblings[ids[end]] = _Node(ids[end:], states[..., end : len(ids), :].clone(), siblings)
            path.append(siblings[ids[end]])
            self.tokens += len(ids) - end
        self._touch(path)

    def shrink(self, max_tokens: int) -> None:
        """Evict what was used longest ago, until at most this many tokens are left."""
        while self.tokens > max(0, max_tokens):
            leaf, _ = self._by_age.popitem(last=False)
            del leaf.siblings[leaf.ids[0]]
            self.tokens -= len(leaf.ids)

    def _walk(self, ids: list[int]) -> Iterator[tuple[_Node, int, int]]:
        """The nodes along `ids`, each with the span of `ids` that it matches."""
        nodes, start = self._roots, 0
        while start < len(ids) and (node := nodes.get(ids[start])):
            size = shared_length(node.ids, ids[start : start + len(node.ids)])
            yield node, start, start + size
            if size < len(node.ids):
                return
            nodes, start = node.children, start + size

    def _split(self, node: _Node, size: int) -> _Node:
        # Copies, since a view would keep the whole tensor alive after its other half is evicted.
        head = _Node(node.ids[:size], node.states[..., :size, :].clone(), node.siblings)
        node.ids, node.states = node.ids[size:], node.states[..., size:, :].clone()
        head.siblings[head.ids[0]] = head
        head.children[node.ids[0]], node.siblings = node, head.children
        return head

    def _touch(self, path: list[_Node]) -> None:
        for node in reversed(path):
            self._by_age[node] = None
            self._by_age.move_to_end(node)


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the longest common prefix."""
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
