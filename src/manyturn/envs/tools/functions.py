"""A plain typed function, or the public methods of an object, as a toolbox."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

from manyturn.core.messages import Json
from manyturn.core.usercode import call_user_code
from manyturn.envs.tools.signatures import Signature, signature_of
from manyturn.envs.tools.toolbox import Content, Tool
from manyturn.envs.tools.values import as_content

NOT_TOOLS = ("state", "close")


class FunctionTool:
    """One function. It holds nothing of an episode, so all episodes share it."""

    stateless = True

    def __init__(self, function: Callable[..., Any], *, replayable: bool) -> None:
        self.replayable = replayable
        self._function = function
        self._signature = signature_of(function, function.__name__)
        self.tools = [self._signature.tool]

    async def open(self) -> Sequence[Tool]:
        return self.tools

    async def call(self, name: str, arguments: dict[str, Json]) -> Content:
        return as_content(await call_user_code(self._signature.bind(self._function, arguments)))

    def state(self) -> Json:
        return None

    async def close(self) -> None:
        pass


class MethodTools:
    """An object's public methods are the tools. It may also have `state()` and `close()`.

    They run on the event loop, so one that is slow must be `async`.
    """

    def __init__(self, world: Any) -> None:
        self.replayable = bool(getattr(world, "replayable", False))
        self._world = world
        self._kind: type = type(world)

    async def open(self) -> Sequence[Tool]:
        return method_tools(self._kind, self._world)

    async def call(self, name: str, arguments: dict[str, Json]) -> Content:
        call = methods_of(self._kind)[name].bind(getattr(self._world, name), arguments)
        return as_content(await settled(call()))

    def state(self) -> Json:
        return msgspec.to_builtins(self._world.state()) if hasattr(self._world, "state") else None

    async def close(self) -> None:
        if close := getattr(self._world, "close", None):
            await settled(close())


@lru_cache(maxsize=256)
def methods_of(kind: type) -> Mapping[str, Signature]:
    """The methods of a class that are tools, by name."""
    return {
        name: signature_of(
            member, name, unbound=not isinstance(inspect.getattr_static(kind, name), staticmethod)
        )
        for name, member in inspect.getmembers(kind, inspect.isfunction)
        if not name.startswith("_") and name not in NOT_TOOLS
    }


def method_tools(kind: type, owner: object) -> list[Tool]:
    """The tools of a class. `owner`, it or an instance, names the user's and the task's."""
    users, tasks = getattr(owner, "user_tools", ()), getattr(owner, "task_tools", ())
    return [
        replace(each.tool, for_user=name in users, for_task=name in tasks)
        for name, each in methods_of(kind).items()
    ]


async def settled(result: Any) -> Any:
    """The result of a call that may have been `async`."""
    return await result if inspect.isawaitable(result) else result
