"""An object of the other process, and the operations that can be asked of it."""

from __future__ import annotations

import contextlib
import copy
import operator
import types

from .values import plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .remote import Peer

BASES: dict[str, type] = {
    base.__name__: base
    for base in (int, float, str, tuple, list, dict, set, frozenset, types.GeneratorType)
}
"""The built-in types that `isinstance` sees through a proxy."""


def _equal(one: Any, other: Any) -> bool:
    with contextlib.suppress(Exception):
        if one == object() or other == object():
            return False
    return bool(one == other)


def _finish(coroutine: Any) -> Any:
    import asyncio

    return asyncio.run(coroutine)


_FORWARDED: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (getattr, setattr, delattr, len, iter, next, reversed, dir)},
    **{each.__name__: each for each in (bool, int, float, str, repr, format, hash, round, abs)},
    **{
        name: getattr(operator, name)
        for name in ("getitem", "setitem", "delitem", "contains", "neg", "pos", "invert", "index")
    },
    "instancecheck": lambda kind, value: isinstance(value, kind),
    "subclasscheck": lambda kind, other: issubclass(other, kind),
    "enter": lambda manager: manager.__enter__(),
    "copy": copy.copy,
}
_ORDER = ("lt", "le", "gt", "ge")
_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
)

OPERATIONS: dict[str, Callable[..., Any]] = {
    **_FORWARDED,
    **{name: getattr(operator, f"__{name}__") for name in (*_ORDER, *_ARITHMETIC)},
    "call": lambda function, arguments, keywords: function(*arguments, **keywords),
    "exit": lambda manager, kind, error: manager.__exit__(kind, error, None),
    "deepcopy": copy.deepcopy,
    "await": _finish,
    "equal": _equal,
    "plain": plain,
}


class Proxy:
    """Passes on what is done to it, except a comparison with a plain value.

    That is made here, so the object never learns what it was expected to equal.
    """

    __slots__ = ("_proxy_base", "_proxy_handle", "_proxy_peer")
    _proxy_base: type | None
    _proxy_handle: int
    _proxy_peer: Peer

    def __init__(self, peer: Peer, handle: int, base: type | None) -> None:
        for name, value in zip(Proxy.__slots__, (base, handle, peer), strict=True):
            object.__setattr__(self, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._proxy_base or Proxy

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._proxy_peer.ask("call", self, arguments, keywords)

    def __exit__(self, kind: Any, error: Any, trace: Any) -> Any:
        return self._proxy_peer.ask("exit", self, kind, error)

    def __deepcopy__(self, memo: Any) -> Any:
        return self._proxy_peer.ask("deepcopy", self)

    def __eq__(self, other: object) -> Any:
        if type(other) is Proxy:
            return self._proxy_peer.ask("equal", self, other) is True
        return _locally("eq", self, other)

    def __hash__(self) -> int:
        return int(self._proxy_peer.ask("hash", self))


def _locally(name: str, proxy: Proxy, other: Any, reflected: bool = False) -> Any:
    value = proxy._proxy_peer.ask("plain", proxy)
    if value is None or type(value) is Proxy:
        return NotImplemented
    return getattr(operator, f"__{name}__")(*((other, value) if reflected else (value, other)))


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: self._proxy_peer.ask(name, self, *arguments)


def _binary(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Proxy, other: Any) -> Any:
        # `abs(result - expected) < 1e-6` is a comparison too.
        compares = name in _ORDER or (name == "sub" and isinstance(other, int | float | complex))
        if compares and type(other) is not Proxy:
            return _locally(name, self, other, reflected)
        return self._proxy_peer.ask(name, *((other, self) if reflected else (self, other)))

    return method


for _each in _FORWARDED:
    setattr(Proxy, f"__{_each}__", _forwarded(_each))
for _each in (*_ORDER, *_ARITHMETIC):
    setattr(Proxy, f"__{_each}__", _binary(_each))
for _each in _ARITHMETIC:
    setattr(Proxy, f"__r{_each}__", _binary(_each, reflected=True))
