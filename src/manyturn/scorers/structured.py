"""The `json` scorer."""

import re
from collections.abc import Iterator

import msgspec

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.scorers.adapter import TextScorer, items, required_answer
from manyturn.scorers.prose import CORRECTION, Span, unmatched

MAX_DEPTH = 32
MAX_ALTERNATIVES = 20

_OPENING = re.compile(r"[\[{]")
_TOKEN = re.compile(r'(?<=[\[{,:])\s*+"(?:[^"\\\n]++|\\.)*+"?|[\[\]{}]')
_FENCE = re.compile(r"```(?:json)?", re.IGNORECASE)
_ALTERNATIVE = re.compile(r"\b(?:or|alternative(?:ly)?|option|maybe|perhaps|otherwise)\b", re.I)
_WORD = re.compile(r"[^\W\d_]")
_INVALID = object()


def json_value(partial: bool = False, ignore_case: bool = False) -> TextScorer:
    """The last JSON value in the reply equals the answer, in any order of keys.

    With `partial`, the score is the share of fields that agree. `ignore_case` applies to texts.
    """

    def grade(reply: str, task: Task) -> Score:
        expected = _expected(task)
        offered = _offered(reply, type(expected))
        if not offered:
            return Score(0.0, unmatched(reply) if "{" in reply else None)
        wanted = dict(_fields(expected, ignore_case))
        first, *others = (dict(_fields(each, ignore_case)) for each in offered)
        if any(other != first for other in others):
            return Score(0.0, offered)
        share = len(wanted.items() & first.items()) / len(wanted.keys() | first.keys())
        return Score(share if partial else float(share == 1), offered[0])

    return TextScorer(grade)


def _expected(task: Task) -> Json:
    answer = required_answer(task)
    if isinstance(answer, str):
        value = _decode(answer)
        if value is _INVALID and not _OPENING.match(answer.strip()) and len(items(task)) > 1:
            value = [item if _decode(item) is _INVALID else _decode(item) for item in items(task)]
    else:
        try:
            value = _decode(msgspec.json.encode(answer).decode())
        except (TypeError, ValueError, RecursionError):
            value = _INVALID
    if value is _INVALID or value is None:
        raise InputError(
            f"The answer {str(answer)[:60]!r} is not JSON. Put keys and texts in double quotes."
        )
    if _depth(value) > MAX_DEPTH:
        raise InputError(f"The answer is nested more than {MAX_DEPTH} deep. Flatten it.")
    return value


def _offered(reply: str, kind: type) -> list[Json]:
    """The reply's last value, after any that are offered as alternatives to it."""
    if kind not in (dict, list):
        value = _decode(_FENCE.sub("", reply))
        return [] if value in (_INVALID, None) or _depth(value) > MAX_DEPTH else [value]
    values = _values(reply)
    # A citation such as [1] is no rival to an object.
    values = [each for each in values if isinstance(each[1], kind)] or values
    first = len(values) - 1
    while first > max(0, len(values) - MAX_ALTERNATIVES):
        gap = _FENCE.sub("", reply[values[first - 1][0][1] : values[first][0][0]])
        if CORRECTION.search(gap) or (_WORD.search(gap) and not _ALTERNATIVE.search(gap)):
            break
        first -= 1
    return [value for _, value in values[first:]]


def _values(text: str) -> list[tuple[Span, Json]]:
    """The outermost objects and arrays in a text, in order."""
    found: list[tuple[Span, Json]] = []
    for start, end in reversed(_bracketed(text)):
        outermost = not found or end <= found[-1][0][0]
        if outermost and (value := _decode(text[start:end])) is not _INVALID:
            found.append(((start, end), value))
    return [each for each in reversed(found) if _depth(each[1]) <= MAX_DEPTH]


def _bracketed(text: str) -> list[Span]:
    """Spans between matching brackets, in the order in which they close, in one pass."""
    spans: list[Span] = []
    starts: list[int] = []
    heights: list[int] = []
    at = 0
    while token := (_TOKEN if starts else _OPENING).search(text, at):
        at = token.end()
        if token[0] in "[{":
            starts.append(token.start())
            heights.append(1)
        elif token[0] in "]}":
            start, height = starts.pop(), heights.pop()
            if heights:
                heights[-1] = max(heights[-1], height + 1)
            if height <= MAX_DEPTH + 1:  # Bounds how often one character can be decoded.
                spans.append((start, at))
    return spans


def _decode(text: str) -> Json:
    try:
        return msgspec.json.decode(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return _INVALID


def _depth(value: Json) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [x for each in level for x in (each.values() if isinstance(each, dict) else each)]
    return depth


def _fields(
    value: Json, ignore_case: bool, path: tuple[str | int, ...] = ()
) -> Iterator[tuple[object, object]]:
    """Each leaf with its path. `1` equals `1.0`, but neither `true` nor `"1"`."""
    if value and isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _fields(each, ignore_case, (*path, key))
    elif isinstance(value, bool | dict | list):
        yield path, (repr(value),)
    else:
        yield path, value.casefold() if ignore_case and isinstance(value, str) else value
