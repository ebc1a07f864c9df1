"""The fields of a logged record, by any of their usual names and in any letter case."""

import ast
import contextlib
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.tasks.formats.json_stream import parse_text
from manyturn.tasks.formats.values import excerpt

_NOT_A_WORD = re.compile(r"[\W_]+")
_AS_PYTHON = re.compile(r"\[?\{'")  # As pandas writes a list into a cell.
_MAX_PYTHON_CHARS = 2**20
_MEDIA_FIELD = re.compile(r"(?:image|audio)(?:s|path|url|\d+)?")
_MEDIA_FILE = re.compile(r"\.(?:png|jpe?g|gif|webp|wav|mp3|flac|ogg)\b|data:(?:image|audio)/", re.I)


def spelled(names: str) -> tuple[str, ...]:
    """Names, the most telling first, in the form that `Fields` looks them up by."""
    return tuple(map(plain_name, names.split()))


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    return _NOT_A_WORD.sub("", unicodedata.normalize("NFKC", name)).lower()


@lru_cache(maxsize=1024)
def _index(keys: tuple[str, ...]) -> dict[str, str]:
    return {plain_name(key): key for key in reversed(keys)}


class Fields:
    """Keeps track of what a reader has taken, so that the rest can be kept. Null is absent."""

    __slots__ = ("_index", "_taken", "record")

    def __init__(self, record: Mapping[str, Json]) -> None:
        self.record = record
        self._index = _index(tuple(record))
        self._taken: set[str] = set()

    def key(self, names: tuple[str, ...]) -> str | None:
        """The key, as it is written, of the first of these fields that has a value."""
        for name in names:
            if (key := self._index.get(name)) is not None and self.record[key] is not None:
                return key
        return None

    def lists(self, names: tuple[str, ...]) -> bool:
        """Whether one of these fields is there, even as null."""
        return not self._index.keys().isdisjoint(names)

    def get(self, names: tuple[str, ...]) -> Json:
        return None if (key := self.key(names)) is None else self.record[key]

    def take(self, names: tuple[str, ...]) -> Json:
        if (key := self.key(names)) is None:
            return None
        self._taken.add(key)
        return self.record[key]

    def rest(self) -> dict[str, Json]:
        return {
            key: value
            for key, value in self.record.items()
            if key not in self._taken and value is not None
        }


def refuse_named_media(fields: Json) -> None:
    """For work that would go wrong without the image or recording that a row names."""
    for key, value in fields.items() if isinstance(fields, dict) else ():
        if _MEDIA_FIELD.fullmatch(plain_name(str(key))) and _MEDIA_FILE.search(str(value)):
            raise InputError(
                f"`{key}` names a file, which would be lost: only a task file attaches files by "
                "name. Put it in its message as a part, or remove the field."
            )


def unpacked(value: Json) -> Json:
    """The list or object that a string holds as JSON, as a table's cell may; else the value."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        if _AS_PYTHON.match(value) and len(value) <= _MAX_PYTHON_CHARS:
            with contextlib.suppress(
                SyntaxError, TypeError, ValueError, RecursionError, MemoryError
            ):
                value = json.dumps(ast.literal_eval(value))
        return parse_text(value)
    return value


def as_list(value: Json, name: str) -> list[Json]:
    value = unpacked(value)
    if not isinstance(value, list) and value not in (None, ""):
        raise InputError(f"`{name}` is {excerpt(value)}. Give a list.")
    return value or []


def as_name(value: Json) -> str:
    """An id or a model's name. A column with blanks has its whole numbers written as 7.0."""
    if isinstance(value, dict | list):
        raise InputError(f"{excerpt(value)} cannot be an id or a name. Give text or a number.")
    name = "" if value is None else str(value).strip()
    return name[:-2] if name.endswith(".0") and name[:-2].isdecimal() else name


def as_number(value: Json) -> float | None:
    """A number, also as a cell spells it; `None` for anything else."""
    if isinstance(value, str):
        text = unicodedata.normalize("NFKC", value).strip().lower()
        value = {"true": "1", "false": "0"}.get(text, text.replace(",", "."))
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
