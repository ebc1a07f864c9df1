"""Cuts a tree into passes through the model: packed, or as ordinary padded rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from manyturn.training.packing.tree import Ints, Tree

_NONE = np.empty(0, np.int64)


@dataclass(frozen=True, slots=True)
class Pass:
    tokens: Ints
    """[rows, length]: numbers in the tree. A packed pass has one row, in ascending order."""
    context: Ints
    """The path from a root that earlier passes computed, and these tokens hang from."""
    keep: Ints
    """The places in the flattened tokens whose output is wanted. There is at least one."""
    at: Ints
    index: Ints
    """Target `index[i]` is predicted at place `keep[at[i]]`."""


def packed_passes(tree: Tree, budget: int) -> Iterator[Pass]:
    """Parents first. A pass is a stretch of trunk, or whole subtrees that hang from the trunk.

    The trunk is the tokens whose subtrees exceed the budget. Only its passes wait for others, and
    those that wait at one time form one path.
    """
    roots = list(tree.roots())
    yield from _small_subtrees(tree, roots, _NONE, budget)
    waiting = [(root, _NONE) for root in reversed(roots) if tree.size(root) > budget]
    while waiting:
        first, context = waiting.pop()
        stretch: list[int] = []
        hanging, large = [], [first]
        while len(large) == 1 and len(stretch) < budget:
            stretch.append(large[0])
            children = list(tree.children(large[0]))
            large = [child for child in children if tree.size(child) > budget]
            hanging += [child for child in children if tree.size(child) <= budget]
        yield _packed(tree, np.array(stretch), context)
        context = np.concatenate([context, stretch])
        yield from _small_subtrees(tree, sorted(hanging), context, budget)
        waiting += [(child, context) for child in reversed(large)]


def _small_subtrees(tree: Tree, tops: Iterable[int], context: Ints, budget: int) -> Iterator[Pass]:
    tokens: list[int] = []
    for top in tops:
        size = tree.size(top)
        if size > budget:
            continue
        if tokens and len(tokens) + size > budget:
            yield _packed(tree, np.array(tokens), context)
            tokens = []
        tokens += range(top, top + size)
    if tokens:
        yield _packed(tree, np.array(tokens), context)


def _packed(tree: Tree, tokens: Ints, context: Ints) -> Pass:
    index = np.flatnonzero(np.isin(tree.predictors, tokens))
    keep, at = np.unique(np.searchsorted(tokens, tree.predictors[index]), return_inverse=True)
    return Pass(tokens[None], context, keep if len(keep) else np.array([0]), at, index)


def padded_passes(tree: Tree, budget: int) -> Iterator[Pass]:
    """A row for each leaf, so rows that extend one another are one. Any causal model takes these.

    Padding follows a row, where it changes nothing and needs no mask.
    """
    leaves = np.flatnonzero(tree.ends == np.arange(len(tree.ends)) + 1)
    paths, path, first = [], _NONE, 0
    for leaf in leaves.tolist():
        path = np.concatenate([path[: tree.positions[first]], np.arange(first, leaf + 1)])
        paths.append(path)
        first = leaf + 1
    path_of_target = np.searchsorted(leaves, tree.predictors)
    order = np.argsort(-tree.positions[leaves], kind="stable")
    while len(order):
        length = len(paths[order[0]])
        batch, order = np.split(order, [max(1, budget // length)])
        batch = np.sort(batch)
        rows = [np.pad(paths[each], (0, length - len(paths[each])), "edge") for each in batch]
        index = np.flatnonzero(np.isin(path_of_target, batch))
        row = np.searchsorted(batch, path_of_target[index])
        places = row * length + tree.positions[tree.predictors[index]]
        keep, at = np.unique(places, return_inverse=True)
        yield Pass(np.stack(rows), _NONE, keep, at, index)
