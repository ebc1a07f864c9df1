"""What a `bfcl` task holds in its `meta`."""

import msgspec
from msgspec import Struct

from manyturn.core.errors import NotApplicableError
from manyturn.core.messages import Json
from manyturn.core.tasks import Task


class Gold(Struct, frozen=True):
    """A call of the answer key."""

    name: str
    arguments: dict[str, Json]


class Turn(Struct, frozen=True):
    """What the user says, and the calls that meet it."""

    user: str
    gold: tuple[Gold, ...]
    """Empty if the request cannot be met yet."""
    new_tools: tuple[str, ...] = ()
    """Withheld until this turn."""


class Function(Struct, frozen=True):
    """A tool as the model is shown it."""

    name: str
    description: str
    parameters: dict[str, Json]


class Entry(Struct, frozen=True):
    """One conversation."""

    kind: str
    turns: tuple[Turn, ...]
    functions: tuple[Function, ...]
    services: dict[str, dict[str, Json]] | None
    """The settings that each service starts from; `None` if the entry is played without them."""


def entry_of(task: Task) -> Entry:
    try:
        return msgspec.convert(task.meta.get("bfcl"), Entry)
    except msgspec.ValidationError as error:
        raise NotApplicableError("it is not a task of the suite bfcl") from error
