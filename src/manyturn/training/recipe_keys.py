"""A recipe's keys and values as people write them, checked against the fields of `Recipe`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import msgspec
from msgspec import inspect

from manyturn.core.errors import suggest
from manyturn.training.recipe import Recipe

Keys: TypeAlias = tuple[str, ...]

_OTHER_NAMES = {
    "optimizer": "optimiser",
    "standardize": "standardise",
    "normalise": "standardise",
    "normalize": "standardise",
    "lr": "learning_rate",
    "protocol": "protocols",
    "reward": "rewards",
}


class BadKeyError(ValueError):
    """A key or its value is wrong. `keys` leads to it."""

    def __init__(self, keys: Keys, problem: str) -> None:
        super().__init__(problem)
        self.keys = keys


def tidied(table: Mapping[str, Any]) -> dict[str, Any]:
    """Part of a recipe, with every key in its one spelling and every value of its type."""
    result: dict[str, Any] = _tidied(table, inspect.type_info(Recipe), Recipe, ())
    return result


def spelling(key: str) -> str:
    name = key.strip().lower().replace("-", "_")
    return _OTHER_NAMES.get(name, name)


def texts(value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, str]]:
    """Every string in a tidied table."""
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from texts(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from texts(item, keys)


def _tidied(value: Any, kind: inspect.Type, hint: Any, keys: Keys) -> Any:
    choices = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    for choice in choices:
        if isinstance(choice, inspect.StructType):
            if isinstance(value, bool) and inspect.NoneType() in choices:
                return {} if value else None
            if isinstance(value, Mapping):
                return _table(value, choice, keys)
        if isinstance(choice, inspect.VarTupleType):
            items = value if isinstance(value, list | tuple) else [value]
            if len(items) < (choice.min_length or 0):
                raise BadKeyError(keys, f"{'.'.join(keys)} is empty. Give at least one.")
            inner = getattr(hint, "__origin__", hint) if hasattr(hint, "__metadata__") else hint
            return [_tidied(each, choice.item_type, inner.__args__[0], keys) for each in items]
    try:
        return msgspec.convert(value, hint, strict=False)
    except msgspec.ValidationError as error:
        remedy = str(error).partition(", got")[0].replace("`", "").replace(" | null", "") + "."
        if isinstance(kind, inspect.LiteralType):
            remedy = suggest(str(value), map(str, kind.values))
        elif isinstance(choices[0], inspect.StructType):
            remedy = f"It is a table, with the keys {', '.join(f.name for f in choices[0].fields)}."
        raise BadKeyError(keys, f"{'.'.join(keys)} cannot be {value!r:.80}. {remedy}") from error


def _table(table: Mapping[str, Any], kind: inspect.StructType, keys: Keys) -> dict[str, Any]:
    kinds = {field.name: field.type for field in kind.fields}
    hints = {field.name: field.type for field in msgspec.structs.fields(kind.cls)}
    result = {}
    for key, value in table.items():
        here = (*keys, name := spelling(str(key)))
        if name not in kinds:
            raise BadKeyError(here, f"There is no key {'.'.join(here)!r}. {_advice(here, kinds)}")
        if name in result:
            raise BadKeyError(here, f"{'.'.join(here)} is given twice. Remove one.")
        result[name] = _tidied(value, kinds[name], hints[name], here)
    return result


def _advice(keys: Keys, known: Mapping[str, object]) -> str:
    fields = msgspec.structs.fields(Recipe)
    if keys[:-1] and keys[-1] in (field.name for field in fields):
        return "It belongs at the top of the file, above every [table]."
    homes = [
        f"'{field.name}.{keys[-1]}'"
        for field in reversed(fields)
        if not keys[:-1] and keys[-1] in getattr(field.default, "__struct_fields__", ())
    ]
    return f"Did you mean {' or '.join(homes)}?" if homes else suggest(keys[-1], known)


def line_of(keys: Keys, text: str) -> int | None:
    """The line of a TOML text that sets this key, or else the table around it."""
    table: Keys = ()
    best, found = 0, None
    for number, line in enumerate(text.split("\n"), 1):
        if match := re.match(r"\s*(\[*)([\w.\- \"']+)[=\]]", line):
            names = tuple(spelling(name.strip(" \"'")) for name in match[2].split("."))
            table = names if match[1] else table
            path = names if match[1] else table + names
            if path == keys[: len(path)] and len(path) > best:
                best, found = len(path), number
    return found
