"""What tools return, and the state that they keep, as JSON."""

import contextlib
import dataclasses
import math
import sys
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from manyturn.core.errors import InputError
from manyturn.core.media import Part, data_of, holds_data, kind_of
from manyturn.core.messages import Json
from manyturn.core.pixels import is_image, part_of
from manyturn.envs.tools.toolbox import Content


def as_content(result: object) -> Content:
    """A pillow image or a part with its data is shown as it is, alone or in a list."""
    items = result if isinstance(result, list | tuple) else [result]
    try:
        media = list(map(_as_media, items))
    except InputError as error:  # The tool's fault, so the model must not pay for it.
        raise InputError(f"A tool returned a file that cannot be shown. {error}") from error
    if not any(media):
        return as_text(result)
    return tuple(
        part or {"type": "text", "text": _words(item)}
        for part, item in zip(media, items, strict=True)
    )


def _as_media(value: Any) -> Part | None:
    if is_image(value):
        return part_of(value)
    if not (isinstance(value, dict) and kind_of(value) and holds_data(value)):
        return None
    data_of(value)
    return value


def _words(item: object) -> str:
    match item:
        case {"type": "text", "text": str(text)}:
            return text
    return as_text(item)


def as_text(result: object) -> str:
    """What a model reads of a function's return value."""
    if isinstance(result, str):
        return result
    value = list(result) if isinstance(result, Iterator) else result
    try:
        return msgspec.json.encode(_plain(value)).decode()
    except (RecursionError, UnicodeError):  # The call worked, so the model must not hear otherwise.
        return str(value)


def state_of(instance: object) -> Json:
    """What its `state()` returns, or else its public attributes."""
    if callable(state := getattr(instance, "state", None)):
        return _plain(state())
    found = {}
    for name, value in _public_attributes(instance).items():
        try:
            found[name] = _plain(value)
        except RecursionError:  # It holds itself.
            found[name] = _label(value)
    return found


def is_its_state(instance: object) -> bool:
    """Whether the instance is nothing but public JSON values, which can therefore be put back."""
    if any(hasattr(instance, name) for name in ("state", "close", "__slots__")):
        return False
    attributes, seen = vars(instance), set[int]()
    due = list(attributes.values())
    while due:
        if (value := due.pop()) is None or type(value) in (bool, int, str):
            continue
        if type(value) is float and math.isfinite(value):
            continue
        is_object = type(value) is dict and all(type(key) is str for key in value)
        if not (is_object or type(value) is list) or id(value) in seen:
            return False
        seen.add(id(value))
        due += value.values() if is_object else value
    return not any(name.startswith("_") for name in attributes)


def _plain(value: Any) -> Json:
    """Any value as JSON, in a form that is the same in every process."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, dict):
        return {_key(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, set | frozenset):
        with contextlib.suppress(TypeError):
            return sorted(map(_plain, value))
        return sorted(map(_plain, value), key=repr)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    return msgspec.to_builtins(
        value, enc_hook=lambda each: _plain(_simplify(each)), str_keys=True, order="deterministic"
    )


def _key(key: object) -> str:
    return text if isinstance(text := _plain(key), str) else msgspec.json.encode(text).decode()


def _simplify(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "keys"):  # Any mapping, or a row of sqlite3.
        return dict(value)
    if isinstance(value, Collection):  # Not any iterable: reading an iterator uses it up.
        return list(value)
    if " at 0x" not in (text := str(value)):  # An address varies.
        return text
    # A library's object is not looked into: an API client's attributes hold its key.
    return (not _is_installed(type(value)) and _public_attributes(value)) or _label(value)


def _is_installed(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    return is_standard or "site-packages" in file or "dist-packages" in file


def _public_attributes(instance: object) -> dict[str, Any]:
    """An object's own data: neither private names nor functions."""
    names = [*getattr(instance, "__dict__", ()), *getattr(instance, "__slots__", ())]
    values = {name: getattr(instance, name, None) for name in names if not name.startswith("_")}
    return {name: value for name, value in values.items() if not callable(value)}


def _label(value: object) -> str:
    return f"<{type(value).__name__}>"
