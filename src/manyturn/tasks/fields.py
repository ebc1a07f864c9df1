"""The value of one field, made the same whichever format it came in."""

import ast
import datetime
import math
import numbers
import re
import warnings
from collections.abc import Mapping, Set
from decimal import Decimal

from msgspec import Struct, structs

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.tasks.formats.json_records import parse_json
from manyturn.tasks.formats.values import MAX_DEPTH, MAX_RECORD_CHARS, TOO_DEEP, Written, excerpt

MAX_PYTHON_CELL_CHARS = 100_000
BLANKS = ("", "-", "na", "n/a", "nan", "none", "null")
"""What people, R and pandas leave in a cell that has no value, in lower case."""


def as_answer(value: object) -> Json:
    """A scalar as the text written, a list or object as JSON, and a blank as `None`."""
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, Written):
        return value.text
    data = as_json(value)
    if data is None or isinstance(data, list | dict):
        return data
    return str(data).lower() if isinstance(data, bool) else str(data)


def as_text(value: object, name: str) -> str | None:
    """Text, or `None` for a blank."""
    if value is None:
        return None
    if isinstance(value, str) and len(value) > MAX_RECORD_CHARS:
        raise InputError(f"{name} may have {MAX_RECORD_CHARS // 2**20} Mi characters. Shorten it.")
    text = as_answer(value)
    if isinstance(text, list | dict):
        raise InputError(
            f"{name} must be text, not {excerpt(text)}. In YAML, put text that holds ': ' or "
            "starts with [ or { in quotes."
        )
    return text  # type: ignore[no-any-return]


def whole_number(text: str) -> int | None:
    """The count in a cell, if it holds one. pandas writes 2 as 2.0 in a column with blanks."""
    found = re.fullmatch(r"(\d{1,9})([.,]0+)?", text)
    return int(found[1]) if found else None


def as_list(value: object, name: str) -> list[Json]:
    """A list, or the one that a cell holds."""
    if value is None:
        return []
    value = _unpack(value, name, "[")
    if isinstance(value, list | tuple):
        return list(value)
    if (data := as_json(value)) is None or isinstance(data, list):
        return data or []
    raise InputError(f'{name} must be a list, not {excerpt(value)}. Write it as ["one", "two"].')


def as_mapping(value: object, name: str) -> Mapping[str, Json]:
    """An object, or the one that a cell holds."""
    value = _unpack(value, name, "{")
    if isinstance(value, Struct) and not isinstance(value, Written):
        return structs.asdict(value)
    if isinstance(value, Mapping):
        return value
    if as_json(value) is None:
        return {}
    raise InputError(
        f'{name} must have named fields, not be {excerpt(value)}. Write it as {{"key": "value"}}.'
    )


def as_json(value: object, depth: int = 0) -> Json:
    """Plain JSON, from a parsed file or from Python. NaN is how pandas marks a blank."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, Written):
        return value.value
    if depth > MAX_DEPTH:
        raise InputError(TOO_DEEP)
    if isinstance(value, Mapping):
        return {str(key): as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        items = sorted(value, key=str) if isinstance(value, Set) else value
        return [as_json(item, depth + 1) for item in items]
    if hasattr(value, "tolist"):  # numpy
        return as_json(value.tolist(), depth + 1)
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, str | numbers.Number | Decimal | datetime.date | datetime.time):
        return str(value)
    raise InputError(
        f"A {type(value).__name__} cannot be stored. Give text, numbers, lists and dicts."
    )


def _unpack(value: object, name: str, opener: str) -> object:
    if not isinstance(value, str):
        return value
    text = value.strip()
    if not text.startswith(opener):
        return text or None
    try:
        return parse_json(text)
    except InputError as error:
        # pandas writes a list or a dict in Python's notation.
        if "'" in text[:5] and len(text) <= MAX_PYTHON_CELL_CHARS:
            try:
                with warnings.catch_warnings(action="error"):
                    return ast.literal_eval(text)
            except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
                pass
        raise InputError(f"In {name}: {error}") from error
