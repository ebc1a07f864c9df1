"""Written words as a person might say them. What is meant stays the same."""

import re
from random import Random

FILLERS = ("um", "uh", "er")

_REPAIRS = ("sorry, I mean", "no wait,", "I mean")
_WORD = re.compile(r"\S+")
# A whole number that stands alone: no part of a decimal, a time, a code or a name.
_NUMBER = re.compile(r"(?<!\S)([$€£]?)([1-9]\d{0,8}|0)(%?)(?=[.,;:!?]?(?:\s|\Z))")
_SETS = (
    "two three four five six seven eight nine ten eleven twelve",
    "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "January February April June July September October November December",
)
_PEERS = {word: words.split() for words in _SETS for word in words.split()}
_NAMED = re.compile(rf"(?<!\S)(?:{'|'.join(_PEERS)})(?=[.,;:!?]?(?:\s|\Z))")


def with_corrections(text: str, chance: float, rng: Random) -> str:
    """Each number, weekday and month has this chance to be said wrongly first, and put right."""

    def slip(right: str, wrong: str) -> str:
        return f"{wrong}, {rng.choice(_REPAIRS)} {right}" if rng.random() < chance else right

    def number(match: re.Match[str]) -> str:
        value = int(match[2])
        near = [each for each in range(max(1, value - 5), value + 6) if each != value]
        return slip(match[0], f"{match[1]}{rng.choice(near)}{match[3]}")

    def named(match: re.Match[str]) -> str:
        return slip(match[0], rng.choice([each for each in _PEERS[match[0]] if each != match[0]]))

    return _NAMED.sub(named, _NUMBER.sub(number, text))


def with_hesitations(text: str, chance: float, rng: Random) -> str:
    """Each word has this chance to come after a filler, which voices follow with a pause."""
    return _WORD.sub(
        lambda word: f"{rng.choice(FILLERS)}, {word[0]}" if rng.random() < chance else word[0], text
    )
