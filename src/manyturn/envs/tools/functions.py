"""Plain typed functions, or the public methods of an object, as a toolbox."""

import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from manyturn.core.messages import Json
from manyturn.core.usercode import call_user_code
from manyturn.envs.tools.toolbox import Tool, ToolError

_NOT_TOOLS = ("state", "close")


class MethodTools:
    """An object's public methods are the tools. It may also have `state()` and `close()`."""

    def __init__(self, world: Any) -> None:
        self.replayable = bool(getattr(world, "replayable", False))
        self._world = world
        self._functions: dict[str, Callable[..., Any]] = {
            name: getattr(world, name)
            for name, member in inspect.getmembers(type(world), inspect.isfunction)
            if not name.startswith("_") and name not in _NOT_TOOLS
        }

    async def open(self) -> Sequence[Tool]:
        theirs = getattr(self._world, "user_tools", ())
        return [
            Tool(name, inspect.getdoc(function) or "", _schema(function), name in theirs)
            for name, function in self._functions.items()
        ]

    async def call(self, name: str, arguments: dict[str, Json]) -> str:
        function = self._functions[name]
        try:
            typed = msgspec.convert(arguments, _arguments(function), strict=False)
        except msgspec.ValidationError as error:
            raise ToolError(str(error)) from error
        result = await call_user_code(function, **msgspec.structs.asdict(typed))
        return result if isinstance(result, str) else msgspec.json.encode(result).decode()

    def state(self) -> Json:
        return msgspec.to_builtins(self._world.state()) if hasattr(self._world, "state") else None

    async def close(self) -> None:
        if close := getattr(self._world, "close", None):
            await call_user_code(close)


def _arguments(function: Callable[..., Any]) -> type[msgspec.Struct]:
    hints = typing.get_type_hints(function, include_extras=True)
    fields: list[Any] = [
        (name, hints.get(name, Any), *([] if each.default is each.empty else [each.default]))
        for name, each in inspect.signature(function).parameters.items()
    ]
    return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _schema(function: Callable[..., Any]) -> dict[str, Json]:
    schema: dict[str, Json] = msgspec.json.schema(_arguments(function))["$defs"]["Arguments"]
    return {key: schema[key] for key in ("type", "properties", "required")}
