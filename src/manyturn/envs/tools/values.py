"""What tools return, and the state that they keep, as JSON."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from manyturn.core.messages import Json


def plain(value: object) -> Json:
    """Any value as JSON, in a form that is the same in every process."""
    builtins = msgspec.to_builtins(value, enc_hook=_simplify, str_keys=True)
    return _sorted_sets(value, builtins)


def as_text(result: object) -> str:
    """What a model reads of a function's return value."""
    if isinstance(result, str):
        return result
    value = list(result) if isinstance(result, Iterator) else result
    return msgspec.json.encode(plain(value)).decode()


def public_attributes(instance: object) -> dict[str, Any]:
    """An object's own data: neither private names nor functions."""
    names = [*getattr(instance, "__dict__", ()), *getattr(instance, "__slots__", ())]
    values = {name: getattr(instance, name, None) for name in names if not name.startswith("_")}
    return {name: value for name, value in values.items() if not callable(value)}


def _simplify(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "keys"):  # Any mapping, or a row of sqlite3.
        return dict(value)
    if isinstance(value, Collection):  # Not any iterable: reading an iterator uses it up.
        return list(value)
    if any("__repr__" in vars(kind) for kind in type(value).__mro__[:-1]):
        return str(value)
    return public_attributes(value) or f"<{type(value).__name__}>"  # Not its address, which varies.


def _sorted_sets(value: object, builtins: Json) -> Json:
    """Order what came from a set. Sorting by msgspec would reorder the keys of dicts too."""
    if isinstance(value, set | frozenset):
        with contextlib.suppress(TypeError):
            return sorted(builtins)
        return sorted(builtins, key=repr)
    if isinstance(value, dict) and len(value) == len(builtins):
        return dict(
            zip(builtins, map(_sorted_sets, value.values(), builtins.values()), strict=True)
        )
    if isinstance(value, list | tuple):
        return list(map(_sorted_sets, value, builtins))
    if isinstance(builtins, dict):
        return {
            key: _sorted_sets(getattr(value, key, None), each) for key, each in builtins.items()
        }
    return builtins
