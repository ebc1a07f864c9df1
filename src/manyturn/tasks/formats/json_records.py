"""JSON Lines and JSON, read alike as a stream of values.

The standard decoder is used because it alone shows repeated keys, spellings and positions.
"""

import json
import re
from collections.abc import Iterator

from manyturn.core.messages import Json
from manyturn.tasks.formats.values import (
    MAX_DEPTH,
    TOO_DEEP,
    FormatError,
    Hints,
    Located,
    Written,
    excerpt,
    located,
    number,
)

_GAP = re.compile(r"[\s,]*")
_COLON = re.compile(r"\s*:\s*")
SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def json_records(text: str, hints: Hints) -> Iterator[Located]:
    """The records of a stream of objects or of arrays, or of one object that wraps an array."""
    cursor = _Cursor(text, hints.as_written)
    first = True
    while char := cursor.peek():
        if char == "[":
            yield from cursor.array()
        else:
            start, item = cursor.position, cursor.record()
            if first and not cursor.peek() and (key := hints.wrapped(item.record)) is not None:
                yield from _Cursor(text, hints.as_written, start).array_at(key)
            else:
                yield item
        first = False


def parse_json(text: str) -> Json:
    """The one JSON value in a cell, with its numbers as `Written`."""
    cursor = _Cursor(text, as_written=True)
    value = cursor.value()
    if cursor.peek():
        raise FormatError(f"{excerpt(text[cursor.position :])} follows the JSON value. Remove it.")
    return value


class _Cursor:
    """A position in JSON text that only moves forward."""

    def __init__(self, text: str, as_written: bool, position: int = 0) -> None:
        self.text = text
        self.position = position
        self.decode = DECODERS[as_written].raw_decode
        self._line, self._counted = 1, 0

    def line(self) -> int:
        self._line += self.text.count("\n", self._counted, self.position)
        self._counted = self.position
        return self._line

    def peek(self, gap: re.Pattern[str] = _GAP) -> str:
        if skipped := gap.match(self.text, self.position):
            self.position = skipped.end()
        return self.text[self.position : self.position + 1]

    def value(self) -> Json:
        start, line = self.position, self.line()
        try:
            value, self.position = self.decode(self.text, start)
        except json.JSONDecodeError as error:
            raise FormatError(explain(error, line), line) from error
        except RecursionError as error:
            raise FormatError(TOO_DEEP, line) from error
        except FormatError as error:
            raise FormatError(str(error), line) from error
        source = self.text[start : self.position]
        if too_deep(value, source):
            raise FormatError(TOO_DEEP, line)
        if SURROGATE.search(source) and _has_half_character(value):
            raise FormatError(
                "An escape from \\ud800 to \\udfff is half a character. Complete or remove it.",
                line,
            )
        return value

    def record(self) -> Located:
        line = self.line()
        return located(self.value(), line)

    def array(self) -> Iterator[Located]:
        line = self.line()
        self.position += 1
        while (char := self.peek()) != "]":
            if not char:
                raise FormatError("This [ is never closed. Is the file cut short?", line)
            yield self.record()
        self.position += 1

    def array_at(self, key: str) -> Iterator[Located]:
        """The records under a key of the object here, which is known to be valid."""
        self.position += 1
        while self.peek():
            found = self.value() == key
            self.peek(_COLON)
            if found:
                break
            self.value()
        return self.array()


def explain(error: json.JSONDecodeError, line: int) -> str:
    rest = error.doc[error.pos : error.pos + 60].partition("\n")[0]
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    place = f"column {error.colno}"
    if error.lineno != line:
        place = f"line {error.lineno}, {place}"
    return (
        f"Not valid JSON at {place}{f', near {excerpt(rest)}' if rest else ''}: {cause}. "
        "Check the double quotes, commas and brackets, and write a line break in text as \\n."
    )


def too_deep(value: Json, source: str) -> bool:
    if source.count("[") + source.count("{") <= MAX_DEPTH:
        return False
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for item in level
            for child in (item.values() if isinstance(item, dict) else item)
            if isinstance(child, dict | list)
        ]
    return bool(level)


def _has_half_character(value: Json) -> bool:
    return bool(re.search("[\ud800-\udfff]", json.dumps(value, ensure_ascii=False, default=str)))


def _object(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    data = dict(pairs)
    if len(data) < len(pairs):
        # Up to the first repeat, the object has its keys in the order written.
        key = next(key for (key, _), kept in zip(pairs, [*data, None], strict=False) if key != kept)
        raise FormatError(f"The key {excerpt(key)} is given twice. Remove one.")
    return data


def _written(text: str) -> Written:
    return Written(text, number(text))


def _constant(text: str) -> str | None:
    return None if text == "NaN" else text  # NaN is how pandas writes a blank


DECODERS = {
    as_written: json.JSONDecoder(
        object_pairs_hook=_object, parse_float=parse, parse_int=parse, parse_constant=_constant
    )
    for as_written, parse in ((False, number), (True, _written))
}
