"""The numbers and names of a text, which a rewording has to keep."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from manyturn.scorers.mentions import Words
from manyturn.scorers.numbers import in_digits, in_words, plain_maths

Value: TypeAlias = Fraction | str
"""A number's value, or the text of one that has none, such as `3:30`."""

_MULTIPLES = {
    "twice": Fraction(2),
    "thrice": Fraction(3),
    "half": Fraction(1, 2),
    "dozen": Fraction(12),
    **{
        stem + ending: Fraction(value)
        for stem, value in (("doubl", 2), ("tripl", 3), ("quadrupl", 4))
        for ending in ("e", "es", "ed", "ing")
    },
}
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
# These can stand for a number, but come and go in a faithful rewording.
_LOOSE = {word: Fraction(value) for value, word in enumerate(_ORDINALS.split(), 1)}
_LOOSE |= dict.fromkeys(("one", "once", "single"), Fraction(1))
_LOOSE |= dict.fromkeys(("both", "pair", "couple"), Fraction(2))
_LOOSE |= {"halves": Fraction(1, 2), "halved": Fraction(1, 2)}
_PARTS = {word: value for word, value in _LOOSE.items() if word in _ORDINALS.split()[2:]}
_PARTS |= {"half": Fraction(2), "quarter": Fraction(4)}
_PART = re.compile(rf"[ -]({'|'.join(_PARTS)})s?\b")

_OPENS_SENTENCE = re.compile(r"[.!?:;\n\"“(•*|]|- ")
_TITLES = ("Mr", "Mrs", "Ms", "Dr", "Prof")
_FUNCTION_WORDS = (
    "a after all also although an and another any as at before besides both but by each either "
    "even every everybody everyone everything for from he help her here his how i if in it its "
    "just last let many more most mr mrs ms dr my neither next no nobody none not nothing now of "
    "on once only or other others our over please she since so some somebody someone something "
    "suppose that the their then there these they this those to today together tomorrow total we "
    "what when where which while who whose why with yesterday you your"
)
_NOT_NAMES = frozenset(_FUNCTION_WORDS.split()) | _MULTIPLES.keys() | _LOOSE.keys()
_VERB = re.compile(
    r"[a-z]*(?:[^sui]s|ed)|s|is|also|and|ate|bought|brought|can|did|drove|found|gave|got|had|lost"
    r"|made|paid|put|ran|read|saw|sold|spent|took|went|will|won|wrote"
)


@dataclass(frozen=True, slots=True)
class Facts:
    """What a text states, and what it can be taken to say. Repeats count once."""

    numbers: dict[frozenset[Value], str]
    """The readings of each number, with the way that it is written."""
    names: dict[str, str]
    values: frozenset[Value]
    words: frozenset[str]

    def numbers_not_in(self, other: "Facts") -> list[str]:
        return [text for read, text in self.numbers.items() if read.isdisjoint(other.values)]

    def names_not_in(self, other: "Facts") -> list[str]:
        return [text for stem, text in self.names.items() if stem not in other.words]


def facts_of(text: str) -> Facts:
    words = Words(text)
    numbers = dict(_numbers(plain_maths(text)))
    numbers |= {frozenset({_MULTIPLES[each]}): each for each in words.folded if each in _MULTIPLES}
    loose: list[Value] = [_LOOSE[word] for word in words.folded if word in _LOOSE]
    loose += [1 / _PARTS[word] for word in words.folded if word in _PARTS]
    return Facts(
        {read: written for read, written in numbers.items() if written.lower() != "one"},
        {_stem(name): name for name in _names(words)},
        frozenset(loose).union(*numbers),
        frozenset(map(_stem, words.written)),
    )


def _numbers(text: str) -> Iterator[tuple[frozenset[Value], str]]:
    for number in (*in_words(text), *in_digits(text)):
        written = text[number.start : number.end]
        readings: set[Value] = {*number.readings()} or {written}
        if number.written and (part := _PART.match(text, number.end)):  # "two thirds"
            readings.add(number.written / _PARTS[part[1]])
        yield frozenset(readings), written


def _names(words: Words) -> Iterator[str]:
    """Words with a capital. One that opens a sentence needs a verb after it, as in "Ann has"."""
    written = words.written
    in_lower_case = {_stem(word) for word in written if word.islower()}
    for at, word in enumerate(written):
        if word == word.lower() or word[0].isdigit() or word.lower() in _NOT_NAMES:
            continue
        if at and (written[at - 1] in _TITLES or not _OPENS_SENTENCE.search(words.gaps[at])):
            yield word
        elif _stem(word) not in in_lower_case and not in_words(word) and not word.endswith("ing"):
            following = written[at + 1] if at + 1 < len(written) else ""
            is_verb = _VERB.fullmatch(following) and following not in ("his", "its", "this", "as")
            if is_verb and words.gaps[at + 1] in (" ", "'"):
                yield word


def _stem(word: str) -> str:
    return word.casefold().removesuffix("s")
