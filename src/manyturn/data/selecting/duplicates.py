"""Exact and near duplicates. Items of one template that differ in their facts are neither."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from functools import cached_property, lru_cache

import numpy as np

from manyturn.data.rejections import Fault
from manyturn.data.selecting.items import Item, Shelf
from manyturn.data.selecting.minhash import BANDS, bands_of, near_pairs
from manyturn.data.selecting.words import SHINGLE_WORDS, shingles_of

CHECKS = {"duplicate": "being an exact duplicate", "near_duplicate": "being a near duplicate"}
JACCARD = 0.8
_REPLY_JACCARD = 0.5
_STRETCH_WORDS = 4
_MIN_CROWD, _MAX_CROWD, _USUAL_SHARE = 4, 40, 0.6
_REMEMBERED = 64


def duplicates(shelf: Shelf) -> Iterator[tuple[int, Fault]]:
    """The numbers of the items to drop. Of each group the best stays, and of equals the first."""
    order = np.argsort(-shelf.qualities(), kind="stable")
    _, firsts, groups = np.unique(
        np.array(shelf.exact)[order], return_index=True, return_inverse=True
    )
    originals = order[firsts[groups]]
    for at in np.flatnonzero(order != originals):
        yield int(order[at]), Fault("duplicate", f"the same as {shelf[originals[at]].name}")
    for number, original in _near(shelf, order[order == originals].tolist()):
        yield number, Fault("near_duplicate", f"nearly the same as {shelf[original].name}")


def _near(shelf: Shelf, numbers: Sequence[int]) -> Iterator[tuple[int, int]]:
    bands = np.empty((len(numbers), BANDS), np.uint32)
    for row, number in enumerate(numbers):
        item = shelf[number]
        bands[row] = bands_of(shingles_of(item.hashes()), item.facts)
    text = lru_cache(_REMEMBERED)(lambda row: _Text(shelf[numbers[row]]))
    copies: dict[int, list[int]] = defaultdict(list)
    for row, kept in near_pairs(bands, lambda one, other: _alike(text(one), text(other))):
        copies[numbers[kept]].append(numbers[row])
    for original, crowd in copies.items():
        yield from _true_copies(shelf, original, crowd)


class _Text:
    """An item as sets, each made when it is first needed."""

    def __init__(self, item: Item) -> None:
        self.item = item
        self.words: list[int] = item.hashes().tolist()
        self.shingles: list[int] = shingles_of(item.hashes()).tolist()
        self.shingle_set = set(self.shingles)

    @cached_property
    def word_set(self) -> set[int]:
        return set(self.words)

    @cached_property
    def fact_words(self) -> set[int]:
        """The user's words that have a capital, or that the assistant takes up."""
        asked, answered = self.words[: self.item.asked], self.words[self.item.asked :]
        names = np.frombuffer(self.item.capitalised, np.uint32).tolist()
        return set(asked).intersection(answered).union(names)

    @cached_property
    def reply_shingles(self) -> set[int]:
        return set(shingles_of(self.item.hashes()[self.item.asked :]).tolist())

    def asks_more_than(self, other: "_Text") -> bool:
        """Whether the user says several words in a row that the other's user does not."""
        shared = bytes(each in other.shingle_set for each in self.shingles[: self.item.asked])
        return bytes(_STRETCH_WORDS + SHINGLE_WORDS - 1) in shared


def _alike(one: _Text, other: _Text) -> bool:
    return (
        one.item.facts == other.item.facts
        and bool(one.words)
        and _jaccard(one.shingle_set, other.shingle_set) >= JACCARD
        and not (one.fact_words - other.word_set and other.fact_words - one.word_set)
        and _jaccard(one.reply_shingles, other.reply_shingles) >= _REPLY_JACCARD
        and not (one.asks_more_than(other) and other.asks_more_than(one))
    )


def _jaccard(one: Set[int], other: Set[int]) -> float:
    shared = len(one & other)
    return shared / (len(one) + len(other) - shared) if one or other else 1.0


def _true_copies(shelf: Shelf, original: int, crowd: list[int]) -> Iterator[tuple[int, int]]:
    """Copies differ here and there. A crowd that differs at one place is filling in a template."""

    def asked(number: int) -> list[int]:
        item = shelf[number]
        words: list[int] = item.hashes()[: item.asked].tolist()
        return words

    group = [original, *crowd]
    slots = _slot_words([*map(asked, group[:_MAX_CROWD])]) if len(group) >= _MIN_CROWD else set()
    fixed = set(asked(original)) - slots
    by_filling: dict[int, int] = {}
    for number in group:
        filling = hash(tuple(word for word in asked(number) if word not in fixed)) if slots else 0
        if (first := by_filling.setdefault(filling, number)) != number:
            yield number, first


def _slot_words(texts: Sequence[list[int]]) -> set[int]:
    """The words of the first text that stand where the texts have no usual word."""
    own, *others = (
        dict(zip(zip([0, 0, 0, *words], [0, 0, *words], [0, *words]), words))  # noqa: B905
        for words in texts
    )
    slots = set()
    for before, word in own.items():
        found = Counter([word, *(each[before] for each in others if before in each)])
        if found.total() >= _MIN_CROWD and max(found.values()) <= _USUAL_SHARE * found.total():
            slots.add(word)
    return slots
