"""What protocols require of a task, and the bounds of their options."""

from typing import Annotated, TypeAlias

from msgspec import Meta

from manyturn.core.errors import NotApplicableError
from manyturn.core.tasks import Task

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


def _refuse_script(task: Task) -> None:
    if task.turns:
        raise NotApplicableError("it is a written conversation, which the protocol script plays")
    if not task.shards:
        raise NotApplicableError(f"only the protocol {task.protocol} can play it")
