"""A scorer of everything that the assistant has said, and the reply of each turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from manyturn.core.episodes import Score
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.scorers.adapter import last_reply


@dataclass(frozen=True, slots=True)
class HistoryScorer:
    """Made of a pure function. `check` raises `InputError` for a task that it cannot grade."""

    grade: Callable[[Sequence[Message], Task], Score]
    check: Callable[[Task], object] = lambda task: None

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        """Grade the conversation so far."""
        return self.grade(messages, task)


def replies_by_turn(messages: Sequence[Message]) -> list[str]:
    """The assistant's last words after each request. A greeting before the first is no turn."""
    replies: list[str] = []
    asked = False
    for message in messages:
        if message.role == "user":
            asked = True
        elif message.role == "assistant":
            if asked:
                replies.append("")
            if replies:
                replies[-1] = last_reply([message])
            asked = False
    return replies
