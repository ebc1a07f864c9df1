from itertools import accumulate

import torch
from hypothesis import given
from hypothesis import strategies as st

from manyturn.models.local.prefixes import PrefixCache

IDS = st.lists(st.integers(1, 3), max_size=8)


def states_of(ids):
    """As in a model, each position's state depends on all the ids up to it."""
    return torch.tensor(list(accumulate(ids, lambda state, token: state * 4 + token)))[:, None]


@given(st.lists(IDS), IDS)
def test_each_prefix_is_held_once_and_found(stored, wanted):
    cache = PrefixCache()
    for ids in stored:
        cache.store(ids, states_of(ids))
    prefixes = {tuple(ids[: end + 1]) for ids in stored for end in range(len(ids))}
    assert cache.tokens == len(prefixes)
    assert cache.match(wanted) == sum(prefix == tuple(wanted[: len(prefix)]) for prefix in prefixes)


@given(st.lists(st.tuples(IDS, IDS, st.integers(0, 20))))
def test_eviction_keeps_the_bound_and_never_gives_wrong_states(steps):
    cache = PrefixCache()
    for stored, wanted, bound in steps:
        cache.store(stored, states_of(stored))
        assert cache.match(stored) == len(stored)
        cache.shrink(bound)
        assert cache.tokens <= bound
        states = torch.zeros(8, 1, dtype=torch.long)
        found = cache.load(wanted, states)
        assert states[:found].tolist() == states_of(wanted[:found]).tolist()
    cache.shrink(0)
    assert not any(cache.match(stored) for stored, _, _ in steps)


def test_the_branch_used_longest_ago_goes_first():
    cache, first, second = PrefixCache(), [1, 1, 2, 2], [1, 1, 3, 3]
    cache.store(first, states_of(first))
    cache.store(second, states_of(second))
    cache.load(first, torch.zeros(4, 1))
    cache.shrink(5)
    assert (cache.match(first), cache.match(second)) == (4, 2)
