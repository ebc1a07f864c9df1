"""The prefix tree and its passes, without a model."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyturn.training.packing import Row
from manyturn.training.packing.passes import packed_passes, padded_passes
from manyturn.training.packing.tree import Tree
from support.trees import forests, prefixes


def test_the_worked_example():
    """A further token on each row brings the last ones into the tree. Siblings are sorted."""
    tree = Tree.of([Row((*ids, 0), 2) for ids in [(5, 6, 7, 8), (5, 6, 7, 9), (5, 6, 4)]])
    order = np.array([0, 1, 3, 4, 5, 2])
    assert tree.ids[order].tolist() == [5, 6, 7, 8, 9, 4]
    assert tree.positions[order].tolist() == [0, 1, 2, 3, 3, 2]
    mask = ["".join(str(int(each)) for each in row) for row in tree.sees(order, order, None)]
    assert mask == ["100000", "110000", "111000", "111100", "111010", "110001"]
    assert tree.ids[tree.predictors].tolist() == [6, 7, 8, 6, 7, 9, 6, 4]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(forests(), st.integers(1, 30))
def test_passes_hold_each_token_once_and_wait_only_along_one_path(rows, budget):
    tree = Tree.of(rows)
    passes, everything = list(packed_passes(tree, budget)), np.arange(len(tree.ids))
    assert sorted(token for each in passes for token in each.tokens[0]) == everything.tolist()
    assert len(everything) == len(prefixes(rows))
    waiting = []
    for each in passes:
        waiting = [earlier for earlier in waiting if len(earlier.context) < len(each.context)]
        held = [token for earlier in waiting for token in earlier.tokens[0]]
        assert held == each.context.tolist()
        assert tree.positions[each.context].tolist() == list(range(len(held)))
        needed = everything[tree.sees(each.tokens[0], everything, None).any(0)]
        assert set(needed) <= {*held, *each.tokens[0]}
        assert each.tokens.size <= budget
        waiting.append(each)


@pytest.mark.parametrize("cut", [packed_passes, padded_passes])
@settings(max_examples=50, deadline=None, derandomize=True)
@given(forests(), st.integers(1, 30))
def test_each_target_is_in_one_pass_at_the_token_before_it(cut, rows, budget):
    tree, found = Tree.of(rows), []
    for each in cut(tree, budget):
        tokens = each.tokens.ravel()[each.keep[each.at]]
        found += zip(each.index, tree.positions[tokens], tree.ids[tokens], strict=True)
        assert each.tokens.size <= budget or len(each.tokens) == 1
    before = [(at, row.ids[at]) for row in rows for at in range(row.start - 1, len(row.ids) - 1)]
    assert sorted(found) == [(number, *pair) for number, pair in enumerate(before)]


def test_small_groups_share_a_pass():
    groups = [(group,) * 40 for group in range(6)]
    rows = [Row((*prompt, *[reply] * 12), 40) for prompt in groups for reply in range(8)]
    assert [each.tokens.size for each in packed_passes(Tree.of(rows), 400)] == [384, 384]


@pytest.mark.parametrize("start", [0, 3])
def test_a_target_needs_a_token_before_it(start):
    with pytest.raises(ValueError, match="start must be from 1 to 2"):
        Row((5, 6), start)


def test_rows_are_made_without_torch():
    code = "import sys; from manyturn.training.packing import Row; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
