"""Finding phrases in a reply as whole words, and telling those it offers from those it denies."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from manyturn.scorers.prose import normalised

Phrase: TypeAlias = tuple[str, ...]

# Scripts without spaces count each character as a word, and so do symbols and emoji.
WORDS_ALONE = "\u0e00-\u0eff\u2600-\u27bf\u3040-\u30ff\u3400-\u9fff\U0001f300-\U0001faff"
_LETTER = rf"(?:[^\W_{WORDS_ALONE}]++|[\u0900-\u0963\u0966-\u0dff])"
_WORD = re.compile(
    rf"((?:(?<![\w-])-)?\d++(?:[.:]\d++)*+(?:(?=[aApP][mM]\b)|{_LETTER}*+)"
    rf"|{_LETTER}++(?:\+\+|#)?|[{WORDS_ALONE}])"
)
_ACCENT = re.compile("[\u0300-\u036f\u00ad\u200b-\u200d\ufe0f]")
_THOUSANDS = re.compile(r",(?<=\d,)(?=\d{3}(?!\d))")
_CLAUSE_BREAK = re.compile(r"[,.;:!?\n。]")
_SENTENCE_BREAK = re.compile(r"[.:!?\n。]")

_DENIALS = {
    *[("not",), ("cannot",), ("neither",), ("nor",)],
    *[("no", "longer"), ("instead", "of"), ("rather", "than")],
    *[(verb, "from") for verb in ("changed", "switched", "moved", "updated")],
    ("不", "是"),
}
_FILLERS = {"a", "an", "the", "in", "on", "at", "to", "be", "option"}
_GUESSES = {"either", "maybe", "perhaps", "possibly", "probably"}
MAX_GUESS_WORDS = 3
MIN_BARE_LIST = 5


class Mention(NamedTuple):
    """A phrase, and the words of the reply that it takes up."""

    phrase: Phrase
    start: int
    end: int


class Words:
    """A text as words in one case without accents. `gaps[i]` is what comes before word `i`."""

    def __init__(self, text: str) -> None:
        if not text.isascii():
            text = _ACCENT.sub("", unicodedata.normalize("NFD", normalised(text)))
            text = unicodedata.normalize("NFC", text)
        parts = _WORD.split(_THOUSANDS.sub("", text.replace("n't", " not").replace("N'T", " NOT")))
        self.gaps: list[str] = parts[::2]
        self.written: list[str] = parts[1::2]
        self.folded = " ".join(self.written).casefold().split()

    def find(self, phrases: Iterable[Phrase]) -> list[Mention]:
        """Each place where a phrase occurs. Of those that overlap, the first and longest wins."""
        by_first_word: dict[str, list[Phrase]] = {}
        for each in sorted(filter(None, phrases), key=len, reverse=True):
            by_first_word.setdefault(each[0], []).append(each)
        found, end = [], 0
        for start, word in enumerate(self.folded):
            if word in by_first_word and start >= end:
                for each in by_first_word[word]:
                    if tuple(self.folded[start : start + len(each)]) == each:
                        end = start + len(each)
                        found.append(Mention(each, start, end))
                        break
        return found

    def affirmed(self, mentions: Iterable[Mention]) -> list[Mention]:
        """The mentions that do not directly follow a denial, such as "not" or "instead of"."""
        kept, denied_end = [], -1
        for each in mentions:
            continues = each.start == denied_end + 1 and self.folded[
                each.start - 1 : each.start
            ] == ["or"]
            if (continues and self._joined(denied_end, each.start)) or self._denied(each.start):
                denied_end = each.end
            else:
                kept.append(each)
        return kept

    def among_guesses(self, mention: Mention, accepted: Iterable[Phrase]) -> bool:
        """Whether the mention is plainly one of several alternatives: "Paris, London or Rome"."""
        stems = {word[:5] for each in accepted for word in each}
        before, or_before = self._listed(mention.start - 1, -1)
        after, or_after = self._listed(mention.end, 1)
        others = [
            item for item in before + after if not any(self.folded[at][:5] in stems for at in item)
        ]
        is_name = self._is_name([mention.start])
        if is_name and mention.start and not _SENTENCE_BREAK.search(self.gaps[mention.start]):
            others = list(filter(self._is_name, others))  # "Hi Ann, tea or coffee?" is no list.
        if not (or_before or or_after):
            listed = sum(map(len, before + after)) + len(mention.phrase)
            return listed + 2 >= len(self.folded) and len(others) + 1 >= MIN_BARE_LIST
        if len(others) != 1:
            return len(others) > 1
        nearby = self.folded[max(0, mention.start - 5) : mention.end + 2]
        bare = len(self.folded) == len(mention.phrase) + 2
        return bare or (is_name and self._is_name(others[0])) or not _GUESSES.isdisjoint(nearby)

    def list_length(self, mentions: Sequence[Mention]) -> int:
        """The number of items in a list that holds all these mentions, if it is plainly longer.

        Two more items on a side could be a lead-in or a sign-off, so those are let pass.
        """
        before, _ = self._listed(mentions[0].start - 1, -1)
        after, _ = self._listed(mentions[-1].end, 1)
        extra = sum(len(side) for side in (before, after) if len(side) > 2)
        for left, right in pairwise(mentions[:200]):
            between, _ = self._listed(left.end, 1)
            inside = [item for item in between if item[-1] < right.start]
            if any(right.start in item for item in between):
                extra += len(inside)
        return len({each.phrase for each in mentions}) + extra if extra else 0

    def _listed(self, at: int, step: int) -> tuple[list[list[int]], bool]:
        """The short list items on one side of a mention, and whether "or" joins any of them."""
        found: list[list[int]] = []
        has_or = False
        while 0 <= at < len(self.folded) and len(found) <= 4 * MIN_BARE_LIST:
            gap = self.gaps[at + (step < 0)]
            if self.folded[at] == "or":
                has_or = True
                found.append([])
            elif _SENTENCE_BREAK.search(gap) and "\n" not in gap:
                break
            elif any(mark in gap for mark in ",;/|\n、") and (not found or found[-1]):
                found.append([at])
            elif not found:
                break
            elif len(found[-1]) < MAX_GUESS_WORDS:
                found[-1].insert(len(found[-1]) if step > 0 else 0, at)
            else:
                if step > 0:  # A clause, not an item. On the left it is the list's lead-in.
                    has_or = has_or and (len(found) > 1 or self.folded[found[-1][0] - 1] != "or")
                    found.pop()
                break
            at += step
        return [item for item in found if item], has_or

    def _is_name(self, item: list[int]) -> bool:
        return any(self.written[at] != "I" and not self.written[at][0].islower() for at in item)

    def _denied(self, start: int) -> bool:
        at = start
        while at > max(0, start - 2) and self.folded[at - 1] in _FILLERS:
            at -= 1
        return any(
            tuple(self.folded[at - size : at]) in _DENIALS and self._joined(at - size + 1, start)
            for size in (1, 2)
            if size <= at
        )

    def _joined(self, first: int, last: int) -> bool:
        return not _CLAUSE_BREAK.search("".join(self.gaps[first : last + 1]))


@lru_cache(maxsize=8192)
def phrase(text: str) -> Phrase:
    """The words of an answer or a choice."""
    return tuple(Words(text).folded)
