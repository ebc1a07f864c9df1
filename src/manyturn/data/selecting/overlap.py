"""Whether a text holds a request of a test set, as opposed to merely sharing its template."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from manyturn.core.episodes import Episode
from manyturn.core.hashing import digest
from manyturn.core.tasks import Task
from manyturn.data.answers import expected
from manyturn.data.rejections import Fault
from manyturn.data.selecting.items import attached_to, request_of
from manyturn.data.selecting.words import Hashes, Shingles, hashed, shingles_of, words_in

CHECKS = {"overlap": "overlapping the test set"}
CONTAINED_SHARE = 0.6
_FACT_SHARE = 0.9
_MIN_SHINGLES = 6
_COMMON, _RAREST = 100, 16
_MAX_COMPARED = 20
_BUCKET_BITS = 22
_TO_BUCKET = np.uint64(64 - _BUCKET_BITS)
_NAME_OR_NUMBER = re.compile(r"(?<=[a-z,] )[A-Z]\w+|\w*\d\w*")


class Request(NamedTuple):
    """One item of a test set, in each of its wordings."""

    name: str
    wordings: tuple[str, ...]
    answer: str = ""
    media: str = ""


def media_key(source: Task | Episode) -> str:
    """A hash of its attachments, in whatever order and however often they are sent."""
    parts = attached_to(source)
    return digest(sorted(set(map(digest, parts)))) if parts else ""


def request_in(name: str, source: Task | Episode) -> Request:
    if isinstance(source, Task):
        wordings = request_of(source), "\n".join(source.shards)
        return Request(name, wordings, " ".join(expected(source)), media_key(source))
    said = "\n".join(message.text for message in source.messages if message.role == "user")
    if source.task is None or source.task.answer is None:
        return Request(name, (said,), media=media_key(source))
    request = request_in(name, source.task)
    return request._replace(wordings=(*request.wordings, said))


class _Askers(dict[str, str]):
    """The names of the requests that have one wording, by their `media_key`."""

    def asking_of(self, media: str) -> str | None:
        """Words that are asked of several pictures are a template, and the picture decides."""
        return next(iter(self.values())) if len(self) == 1 else self.get(media) or self.get("")


class _Entry(NamedTuple):
    askers: _Askers
    facts: Hashes


class HeldOut:
    """An index from runs of three words to the requests that have them."""

    def __init__(self, requests: Iterable[Request]) -> None:
        self._entries: list[_Entry] = []
        self._short: dict[bytes, _Askers] = {}
        own, by_request = [], []
        seen: dict[int, _Askers] = {}
        for request in requests:
            if fresh := list(self._add(request, seen)):
                own += fresh
                by_request.append(np.unique(np.concatenate(fresh)))
        nothing = np.empty(0, np.uint64)
        known, holders = np.unique(np.concatenate([nothing, *by_request]), return_counts=True)
        keys, weights = [nothing], [np.empty(0, np.float64)]
        for shingles in own:
            # What many requests share is their template, so it counts for next to nothing.
            counts = holders[np.searchsorted(known, shingles)]
            used = counts <= _COMMON
            used[np.argsort(counts, kind="stable")[:_RAREST]] = True
            weight = 1 / counts[used].astype(np.float64) ** 3
            keys.append(shingles[used])
            weights.append(weight / weight.sum())
        order = np.argsort(joined := np.concatenate(keys), kind="stable")
        self._keys, self._weights = joined[order], np.concatenate(weights)[order]
        self._owners = np.repeat(np.arange(len(own)), [len(each) for each in keys[1:]] or 0)[order]
        # The most that a shingle can weigh. It clears most texts with no search of the keys.
        self._ceilings = np.zeros(2**_BUCKET_BITS, np.float32)
        np.maximum.at(self._ceilings, self._keys >> _TO_BUCKET, self._weights.astype(np.float32))

    def fault(
        self, words: Hashes, messages: Iterable[Sequence[bytes]], media: str = ""
    ) -> Fault | None:
        """`words` are those of a whole item, and `messages` those of each of its user's."""
        short = (self._short.get(b" ".join(each)) for each in messages) if self._short else ()
        names = (askers.asking_of(media) for askers in short if askers)
        name = next(filter(None, names), None) or self._contained_in(words, media)
        return Fault("overlap", f"it holds {name}") if name else None

    def _add(self, request: Request, seen: dict[int, _Askers]) -> Iterator[Shingles]:
        answer = set(words_in(request.answer))
        for text in request.wordings:
            words = words_in(text)
            askers = seen.setdefault(hash(joined := b" ".join(words)), _Askers())
            is_new = not askers
            askers.setdefault(request.media, request.name)
            if not (words and is_new):
                continue
            shingles = np.unique(shingles_of(hashed(words)))
            if len(shingles) < _MIN_SHINGLES:  # So few words turn up in any long text by chance.
                self._short[joined] = askers
                continue
            facts = {*words_in(" ".join(_NAME_OR_NUMBER.findall(text))), *answer} & set(words)
            self._entries.append(_Entry(askers, hashed(list(facts))))
            yield shingles

    def _contained_in(self, words: Hashes, media: str) -> str | None:
        shingles = shingles_of(words)
        if self._ceilings[shingles >> _TO_BUCKET].sum() < CONTAINED_SHARE:
            return None
        shingles = np.unique(shingles)
        starts = np.searchsorted(self._keys, shingles)
        sizes = np.searchsorted(self._keys, shingles, side="right") - starts
        if np.count_nonzero(sizes) < _MIN_SHINGLES:
            return None
        ends = np.cumsum(sizes)
        hits = np.arange(ends[-1]) + np.repeat(starts + sizes - ends, sizes)
        owners = self._owners[hits]
        shares = np.bincount(owners, self._weights[hits])
        likely = np.flatnonzero(
            (shares >= CONTAINED_SHARE) & (np.bincount(owners) >= _MIN_SHINGLES)
        )
        for number in likely[np.argsort(-shares[likely], kind="stable")][:_MAX_COMPARED]:
            askers, facts = self._entries[int(number)]
            name = askers.asking_of(media)
            if name and np.isin(facts, words).sum() >= _FACT_SHARE * len(facts):
                return name
        return None
