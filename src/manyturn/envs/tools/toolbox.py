"""What a set of tools must offer, whether functions, a server or a built-in world."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from manyturn.core.media import Part
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task

Content: TypeAlias = str | tuple[Part, ...]
"""What a tool gives: text, or parts of which some are images or recordings."""


class ToolError(Exception):
    """A call that a tool refuses. The model gets the text as the result, and may try again."""


def wire_name(name: str) -> str:
    """The nearest name that every provider takes for a tool."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool on offer."""

    name: str
    description: str
    parameters: dict[str, Json]
    """The JSON Schema of its arguments."""
    for_user: bool = False
    """Held by the simulated user, and hidden from the assistant."""
    read_only: bool = False
    """It changes nothing, so it may run beside other calls, and again after a crash."""
    for_task: bool = False
    """It sets a task up or checks it, and is hidden from both sides."""

    def definition(self) -> dict[str, Json]:
        """The OpenAI-style form."""
        function = {"name": self.name, "description": self.description}
        return {"type": "function", "function": function | {"parameters": self.parameters}}


class Toolbox(Protocol):
    """The tools of one episode. Making one costs nothing; `open` starts what it needs.

    It may also have `stateless = True`, if no call depends on an earlier one; `has_own_clock`,
    if it times its calls itself; and `revision`, a string that changes with any outside data
    that it serves.
    """

    replayable: bool
    """Whether calls act on nothing outside the episode, so that they may be run again."""

    async def open(self) -> Sequence[Tool]:
        """Get ready, and list the tools."""

    async def call(self, name: str, arguments: dict[str, Json]) -> Content:
        """Run a listed tool."""

    def state(self) -> Json:
        """A snapshot of what the tools have made of their world, for scorers."""

    async def close(self) -> None:
        """Free what it holds, even if `open` failed or never ran."""


@dataclass(frozen=True, slots=True)
class Kit:
    """Makes a toolbox for each episode."""

    make: Callable[[Task, int], Toolbox]
    """Takes the task and the seed."""
    revision: str = ""
    """A hash of the source, if that is the user's own."""
    reads_task: bool = False
    tools: Sequence[Tool] | None = None
    """What the toolbox will list, if that is known without opening one."""


class UserTools(Protocol):
    """The tools that a simulated user holds, for protocols that ask for `user_tools`."""

    @property
    def definitions(self) -> tuple[dict[str, Json], ...]:
        """OpenAI-style; known once the episode has started."""

    async def results(self, reply: Message) -> tuple[Message, ...]:
        """One tool message for each call in the simulator's reply."""
