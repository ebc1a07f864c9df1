"""Finding the one move in a reply, however it is worded."""

import re
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from manyturn.core.messages import Message
from manyturn.envs.users import cues

M = TypeVar("M", bound=Hashable)

MAX_CHARS = 20_000
SHORT_LINE_WORDS = 3

_BOXED = re.compile(r"\\boxed\{([^\n}]*)\}|<answer>([^<]*)</answer>")
_LABELLED = re.compile(
    r"(?<!your )\b(?:answer|guess|move|question|test|offer)"
    r"(?:(?: #?\d{1,3}(?:(?: of |/)\d{1,3})?)?\**:| is\b:?)[\s*]*([^\n.!?]*)"
)
_BOLD = re.compile(r"\*\*([^\n*]+)\*\*")
_INTENDED = re.compile(
    r"\b(?:i['’]ll|i will|let['’]s|let me|so)\b([^\n.!?(]*?)"
    r"(?=[\n.!?(]|, (?:the|which|to)\b| (?:because|since|as)\b|\Z)"
)
_SENTENCE = re.compile(r"[^\n.!?]+[.!?]?")
_NUMBER = re.compile(r"(?<![\w.])-?\d{1,6}(?:,\d{3})?(?!\w|\.\d)", re.ASCII)
_ASIDE = re.compile(
    r"\b(?:than|above|below|over|under|not|turn) \d+|\b\d+ (?:is|was) too\b"
    r"|\bbetween \d+ and \d+|\b\d+(?: to | ?[-–] ?)\d+|\b\d+ (?:guesses|turns|tests|tries)"
)


def spoken(reply: Message) -> str:
    """The end of what a reply says aloud, in lower case."""
    return cues.spoken(reply)[-MAX_CHARS:].lower()


def one_move(text: str, find: Callable[[str], Iterable[M]]) -> M | None:
    """The move in the plainest place that names any; `None` if that place names several."""
    places = (
        ["".join(groups) for groups in _BOXED.findall(text)],
        _LABELLED.findall(text),
        [sentence for sentence in sentences(text) if sentence.endswith("?")],
        [line for line in text.splitlines() if len(line.split()) <= SHORT_LINE_WORDS],
        _BOLD.findall(text),
        _INTENDED.findall(text),
        [text],
    )
    for pieces in places:
        if moves := {move for piece in pieces for move in find(piece)}:
            return moves.pop() if len(moves) == 1 else None
    return None


def sentences(text: str) -> list[str]:
    return _SENTENCE.findall(text)


def words_among(text: str, words: Iterable[str]) -> list[str]:
    """Those of the words that the text holds."""
    said = set(re.findall(r"[a-z]+", text))
    return [word for word in words if word.lower() in said]


def numbers(text: str) -> list[int]:
    """The whole numbers in a text."""
    return [int(found.replace(",", "")) for found in _NUMBER.findall(text)]


def one_number(text: str) -> int | None:
    """The number that a reply puts forward, as 75 in "It is above 50, so 75"."""
    chosen = one_move(text, lambda piece: numbers(_ASIDE.sub(" ", piece)))
    if chosen is None and len(named := set(numbers(text))) == 1:
        return named.pop()
    return chosen
