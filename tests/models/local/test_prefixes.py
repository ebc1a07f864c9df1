from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyturn.models.local import prefixes
from manyturn.models.local.prefixes import PrefixCache, pages_for

SIZE = 3
IDS = st.lists(st.integers(1, 2), min_size=1, max_size=10)


@pytest.fixture(autouse=True, scope="module")
def small_pages():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prefixes, "PAGE_TOKENS", SIZE)
        yield


def states_of(ids):
    """As in a model, each position's state depends on all the ids up to it."""
    return list(accumulate(ids, lambda state, token: state * 4 + token))


class Memory:
    def __init__(self, max_pages):
        self.pages = {}
        self.cache = PrefixCache(max_pages, self.copy)

    def copy(self, source, target):
        self.pages[target] = dict(self.pages[source])

    def compute(self, ids, pages, start):
        self.cache.extend(pages, len(ids))
        for at, state in list(enumerate(states_of(ids)))[start:]:
            self.pages.setdefault(pages[at // SIZE].number, {})[at % SIZE] = state
        self.cache.store(ids, pages)

    def read(self, pages, count):
        return [self.pages[pages[at // SIZE].number][at % SIZE] for at in range(count)]

    def play(self, ids):
        pages = []
        self.compute(ids, pages, self.cache.load(ids[:-1], pages))
        self.cache.release(pages)


@given(st.lists(IDS), IDS)
def test_every_prefix_is_found_to_the_token(stored, wanted):
    memory = Memory(1000)
    for ids in stored:
        memory.play(ids)
    known = {tuple(ids[: end + 1]) for ids in stored for end in range(len(ids))}
    assert memory.cache.match(wanted) == sum(each == tuple(wanted[: len(each)]) for each in known)


@given(st.integers(0, 16), st.lists(st.tuples(IDS, IDS, st.integers(0, 5)), min_size=10))
def test_replies_that_overlap_keep_their_own_states_within_the_bound(max_pages, steps):
    memory, running, most = Memory(max_pages), [], max_pages
    for prompt, reply, leaving in steps:
        pages = []
        memory.compute(prompt, pages, memory.cache.load(prompt[:-1], pages))
        running.append((prompt, reply, pages))
        if leaving < len(running):
            ids, more, pages = running.pop(leaving)
            memory.compute(ids + more, pages, len(ids))
            assert memory.read(pages, len(ids + more)) == states_of(ids + more)
            memory.cache.release(pages)
            most = max(most, pages_for(len(ids + more)) + sum(len(row[2]) for row in running))
        most = max(most, sum(len(row[2]) for row in running), len(pages))
        for ids, _, pages in running:
            assert memory.read(pages, len(ids)) == states_of(ids)
        assert len(memory.pages) <= most + pages_for(len(prompt))
    for _, _, pages in running:
        memory.cache.release(pages)
    assert memory.cache.room == max_pages


def test_replies_share_the_full_pages_of_a_prompt():
    memory, ids, rows = Memory(100), [1] * (2 * SIZE + 2), [[], []]
    for pages in rows:
        memory.compute(ids, pages, 0)
    assert [first is second for first, second in zip(*rows, strict=True)] == [True, True, False]


def test_the_branch_used_longest_ago_goes_first():
    memory, first, second = Memory(4), [1, 1, 1, 2, 2, 2], [1, 1, 1, 3, 3, 3]
    for ids in (first, second, [*first, 1], [4]):
        memory.play(ids)
    assert (memory.cache.match(first), memory.cache.match(second)) == (6, 3)
