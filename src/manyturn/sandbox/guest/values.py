"""Python values as JSON, between the tests' process and the code's.

Plain values are copied, so that they compare as their types say and in no other way. The rest
stay where they are, and cross as references.
"""

from __future__ import annotations

import importlib
import operator
import sys
from enum import Enum

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from .remote import Peer

_ATOMS = {type(None), bool, int, float, str}
_FROZEN = {"builtins.tuple", "builtins.frozenset"}

# For each mutable container, the arguments that make an empty one like it.
_MUTABLE: dict[str, Callable[[Any], list[Any]]] = {
    "builtins.list": lambda _: [],
    "builtins.dict": lambda _: [],
    "builtins.set": lambda _: [],
    "builtins.bytearray": lambda _: [],
    "collections.Counter": lambda _: [],
    "collections.OrderedDict": lambda _: [],
    "collections.defaultdict": lambda value: [value.default_factory],
    "collections.deque": lambda value: [(), value.maxlen],
}

# For each other plain type, what makes one (the type itself, or a method) and from what JSON.
_SCALARS: dict[str, tuple[str, Callable[[Any], list[Any]]]] = {
    "builtins.bytes": ("fromhex", lambda value: [value.hex()]),
    "builtins.complex": ("", lambda value: [value.real, value.imag]),
    "builtins.range": ("", lambda value: [value.start, value.stop, value.step]),
    "builtins.slice": ("", lambda value: [value.start, value.stop, value.step]),
    "decimal.Decimal": ("", lambda value: [str(value)]),
    "fractions.Fraction": ("", lambda value: [value.numerator, value.denominator]),
    "datetime.date": ("fromisoformat", lambda value: [value.isoformat()]),
    "datetime.time": ("fromisoformat", lambda value: [value.isoformat()]),
    "datetime.datetime": ("fromisoformat", lambda value: [value.isoformat()]),
    "datetime.timedelta": ("", lambda value: [value.days, value.seconds, value.microseconds]),
    "pathlib.PosixPath": ("", lambda value: [str(value)]),
    "uuid.UUID": ("", lambda value: [str(value)]),
}
_TYPES = {
    *_FROZEN,
    *_MUTABLE,
    *_SCALARS,
    *(f"builtins.{n}" for n in ("bool", "int", "float", "str")),
}


class Codec:
    """The values of one call and its answer. Both sides number its containers alike."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._containers: list[Any] = []
        self._numbers: dict[int, int] = {}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _ATOMS:
            return value
        name = _name(kind)
        if id(value) in self._numbers:
            return ["seen", self._numbers[id(value)]]
        if name in _MUTABLE:
            arguments = self.encode_all(_MUTABLE[name](value))
            self._note(value)
            return ["mutable", name, arguments, self.encode_all(_contents(value))]
        if name in _FROZEN:
            return ["frozen", name, self.encode_all(value)]
        if name in _SCALARS:
            return ["scalar", name, _SCALARS[name][1](value)]
        if kind is type and _name(value) in _TYPES:
            return ["type", _name(value)]
        if name == "numpy.ndarray" and value.dtype.kind in "biufU":
            return ["array", value.ravel().tolist(), value.dtype.str, value.shape]
        if "numpy" in sys.modules and issubclass(kind, sys.modules["numpy"].generic):
            return self.encode(value.item())
        if issubclass(kind, int | float | str) and not issubclass(kind, Enum):
            return plain(value)
        return self._peer.refer(value, self)

    def decode(self, data: Any) -> Any:
        match data:
            case None | bool() | int() | float() | str():
                return data
            case ["seen", int(number)]:
                return self._containers[number]
            case ["mutable", name, arguments, contents] if name in _MUTABLE:
                container = _type(name)(*self.decode_all(arguments))
                self._note(container)
                _refill(container, self.decode_all(contents))
                return container
            case ["frozen", name, contents] if name in _FROZEN:
                return _type(name)(self.decode_all(contents))
            case ["scalar", name, arguments] if name in _SCALARS:
                return getattr(_type(name), _SCALARS[name][0], _type(name))(*arguments)
            case ["type", name] if name in _TYPES:
                return _type(name)
            case ["array", items, str(dtype), shape]:
                return importlib.import_module("numpy").array(items, dtype).reshape(shape)
        return self._peer.resolve(data, self)

    def encode_all(self, values: Iterable[Any]) -> list[Any]:
        items = list(values)
        return items if set(map(type, items)) <= _ATOMS else [self.encode(each) for each in items]

    def decode_all(self, items: list[Any]) -> list[Any]:
        flat = set(map(type, items)) <= _ATOMS
        return list(items) if flat else [self.decode(each) for each in items]

    def snapshot(self) -> list[list[Any]]:
        """What each container holds now."""
        return [_contents(container) for container in self._containers]

    def changes(self, before: list[list[Any]]) -> list[Any]:
        """The new contents of each container that differs from a snapshot."""
        return [
            [number, self.encode_all(new)]
            for number, (old, new) in enumerate(zip(before, self.snapshot(), strict=True))
            if len(old) != len(new) or not all(map(operator.is_, old, new))
        ]

    def apply(self, changes: list[Any]) -> None:
        """Change the caller's arguments as the other side changed its copies."""
        for number, contents in changes:
            _refill(self._containers[number], self.decode_all(contents))

    def _note(self, container: Any) -> None:
        self._numbers[id(container)] = len(self._containers)
        self._containers.append(container)


def plain(value: Any) -> Any:
    """What an instance of a subclass holds as its built-in type; `None` if it has none."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, type({}.keys()) | type({}.items())):
        return set(value)
    bases: tuple[Any, ...] = (int, float, tuple, list, dict, set, frozenset, bytes)
    return next((base(value) for base in bases if isinstance(value, base)), None)


def _name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}.{kind.__qualname__}"


def _type(name: str) -> Any:
    module, _, attribute = name.partition(".")
    return getattr(importlib.import_module(module), attribute)


def _contents(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [*container.keys(), *container.values()]
    return list(container)


def _refill(container: Any, contents: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        half = len(contents) // 2
        container.update(dict(zip(contents[:half], contents[half:], strict=True)))
    elif isinstance(container, set):
        container.update(contents)
    else:
        container.extend(contents)
