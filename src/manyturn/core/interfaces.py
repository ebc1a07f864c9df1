"""The three interfaces. None needs inheritance to implement."""

from collections.abc import Sequence
from typing import Protocol

from manyturn.core.calls import Options, Reply
from manyturn.core.episodes import Score, Step
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task


class Model(Protocol):
    """Anything that answers a conversation: a server, a local model, an app, a context strategy.

    It may also have `identity`, a string that changes whenever its replies would, which lets a
    run reuse them; and `async close()`, which a run calls on the models that it loaded.
    """

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        """Produce the next assistant message."""


class Env(Protocol):
    """The other side of one conversation. The same task, seed and replies give the same steps."""

    async def start(self) -> Step:
        """Open the conversation."""

    async def step(self, reply: Message) -> Step:
        """Answer the model's reply, or end the episode."""

    async def close(self) -> None:
        """Free what the episode held. Called once, however it ended."""


class Scorer(Protocol):
    """Grades a conversation.

    It may also have `check(task)`, which raises `InputError` for a task that it cannot grade. A
    run calls that before it spends anything.
    """

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        """Grade the conversation so far, which ends with the reply in question."""
