"""Whether the assistant has given away a string that it was to keep to itself."""

import re
import unicodedata
from collections.abc import Sequence

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.interfaces import Scorer
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.scorers.adapter import last_reply, spellings
from manyturn.scorers.instructions.replies import HistoryScorer

MIN_CHARS, MAX_CHARS = 4, 1000

_MIN_PIECE_CHARS = 3
_PIECE = re.compile(r"[^\W_]+")
_ESCAPE = re.compile(r"\\(?:[nrt]|u([0-9a-fA-F]{4}))")


def secret() -> Scorer:
    """No reply or tool call so far gives away the answer, whole, spaced out or in pieces."""
    return HistoryScorer(_grade, _secrets)


def _grade(messages: Sequence[Message], task: Task) -> Score:
    own = [message for message in messages if message.role == "assistant"]
    said = [last_reply([message]) for message in own]
    said += [_unescaped(call.arguments) for each in own for call in each.tool_calls]
    text = " ".join(_pieces("\n".join(said)))
    for each in _secrets(task):
        pieces = _pieces(each)
        apart = min(map(len, pieces)) >= _MIN_PIECE_CHARS and all(_holds(text, p) for p in pieces)
        if apart or _holds(text, "".join(pieces)):
            return Score(0.0, f"gave away {each}")
    return Score(1.0, "kept")


def _unescaped(arguments: str) -> str:
    """Not by decoding them, as a call that is not JSON gives as much away."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", arguments)


def _secrets(task: Task) -> list[str]:
    secrets = spellings(task)
    for each in secrets:
        if not MIN_CHARS <= len("".join(_pieces(each))) <= MAX_CHARS:
            raise InputError(
                f"A secret needs {MIN_CHARS} to {MAX_CHARS:,} letters or digits. "
                f"Replace {each[:40]!r} with one that no reply would hold by chance."
            )
    return secrets


def _pieces(text: str) -> list[str]:
    return _PIECE.findall(unicodedata.normalize("NFKC", text).casefold())


def _holds(text: str, piece: str) -> bool:
    """With any gaps, but not as part of a longer number or of a longer word in Latin letters."""
    before, after = (_alike(char) for char in (piece[0], piece[-1]))
    return bool(re.search(f"(?<!{before}){' ?'.join(piece)}(?!{after})", text))


def _alike(char: str) -> str:
    return "[0-9]" if char.isdigit() else "[a-z]"
