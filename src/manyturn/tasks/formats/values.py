"""What every format gives and takes."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from manyturn.core.errors import InputError
from manyturn.core.messages import Json

MAX_DEPTH = 100
TOO_DEEP = f"Lists and objects may be nested {MAX_DEPTH} deep, and these go deeper. Flatten them."
MAX_RECORD_CHARS = 64 * 2**20
TOO_LONG = f"A record may have {MAX_RECORD_CHARS // 2**20} Mi characters. Split this one up."

_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


class Located(Struct, frozen=True):
    """A record and the line, from 1, that it starts on. A table's values are all text."""

    record: dict[str, Json]
    line: int
    delimiter: str | None = None
    """What separates the cells, if the record is a row of a table."""


class Item(NamedTuple):
    """A value from a stream. One with a `fault` holds what could be read of it, if anything."""

    value: Json
    line: int
    """From 1; 0 where there are no lines."""
    array: int = 0
    """Counts the top-level JSON arrays, from 1; 0 for a value outside them."""
    position: int = 0
    """From 1, where the line does not tell it from others."""
    fault: str = ""
    cells: bool = False
    """Whether it is a row of CSV, whose values are all text."""

    def place(self, name: str) -> str:
        line = f", line {self.line}" if self.line else ""
        return f"{name}{line}, record {self.position}" if self.position else name + line


@dataclass(frozen=True, slots=True)
class Hints:
    """What the caller knows about its records."""

    known: Callable[[str], bool] = lambda name: False
    """Whether a name is a field's. Tells a header from a title, and a record from a wrapper."""
    optional: Callable[[str], bool] = lambda name: False
    """Whether a row may end before this column."""
    as_written: bool = False
    """Give numbers, and YAML's booleans, as `Written`."""

    def wrapped(self, data: Mapping[str, Json]) -> str | None:
        """The key of the list of records, if a file's only object is just a wrapper around it."""
        lists = [
            key
            for key, value in data.items()
            if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        return lists[0] if len(lists) == 1 and not any(map(self.known, data)) else None


class Written(Struct, frozen=True):
    """A scalar with its spelling, since `1.50` and `1.5` are one number but different answers."""

    text: str
    value: Json


class FormatError(InputError):
    """A fault at a line of a file whose name the reader does not know."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line

    def in_file(self, name: object) -> InputError:
        """The error to raise in its place, where the file's name is known."""
        return InputError(f"{name}, line {self.line}: {self}" if self.line else f"{name}: {self}")


@contextmanager
def at_line(path: object, line: int) -> Iterator[None]:
    """Put a record's place in front of whatever is found wrong with it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}, line {line}: {error}") from error


def number(text: str) -> int | float | str:
    """The value of a JSON number, or its text if it is too large to hold."""
    try:
        value = int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return text
    return text if value in (math.inf, -math.inf) else value


def located(value: Json, line: int) -> Located:
    """A value that has to be a record."""
    if not isinstance(value, dict):
        found = "a list" if isinstance(value, list) else "null" if value is None else excerpt(value)
        raise FormatError(
            f'Found {found} where a record should be. Give named fields, as in {{"key": "value"}}.',
            line,
        )
    return Located(value, line)


def is_damaged(text: str) -> bool:
    """Whether text that was decoded with `surrogateescape` held bytes of another encoding."""
    return not text.isascii() and _ESCAPED_BYTE.search(text) is not None


def excerpt(value: object) -> str:
    """A value, short enough for a message."""
    text = value.text if isinstance(value, Written) else str(value)
    return repr(text if len(text) <= 50 else text[:50] + "…")
