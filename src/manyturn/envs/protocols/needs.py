"""What protocols require of a task, and the bounds of their options."""

from typing import Annotated, TypeAlias

from msgspec import Meta

from manyturn.core.errors import NotApplicableError
from manyturn.core.media import content_of
from manyturn.core.messages import Message
from manyturn.core.tasks import ScriptTurn, Task
from manyturn.envs.dialogue import told

Count: TypeAlias = Annotated[int, Meta(ge=0, le=5000)]
Positive: TypeAlias = Annotated[int, Meta(ge=1, le=5000)]


def prompt_of(task: Task) -> str:
    """The whole request in one message."""
    _refuse_script(task)
    return task.prompt


def shards_of(task: Task) -> tuple[str, ...]:
    """The request in pieces."""
    _refuse_script(task)
    return task.shards


def whole_message(task: Task) -> Message:
    """The whole request, with every attachment."""
    return told(task, prompt_of(task))


def shard_messages(task: Task) -> list[Message]:
    """A message for each shard, with its attachments."""
    return [told(task, shard, [index]) for index, shard in enumerate(shards_of(task))]


def turn_message(turn: ScriptTurn) -> Message:
    """The user's message in a turn of a script."""
    return Message("user", content_of(turn.user, turn.attachments))


def worded_shards(task: Task) -> tuple[str, ...]:
    """The shards, for a simulated user, which reads only words."""
    if not all(shards := shards_of(task)):
        raise NotApplicableError("a shard has no words, so a simulated user cannot tell it")
    return shards


def _refuse_script(task: Task) -> None:
    if task.turns:
        raise NotApplicableError("it is a written conversation, which the protocol script plays")
    if not task.shards:
        raise NotApplicableError(f"only the protocol {task.protocol} can play it")
