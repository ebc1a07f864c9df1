"""What running a reply shows, for a score and for feedback."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from msgspec import Meta

from manyturn.core.episodes import Score
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.scorers.adapter import last_reply

Seconds: TypeAlias = Annotated[float, Meta(ge=0.1, le=600)]
Megabytes: TypeAlias = Annotated[int, Meta(ge=64, le=1 << 20)]


@dataclass(frozen=True, slots=True)
class Trial:
    """One run of a reply."""

    score: Score
    progress: float = 0.0
    """How near it came, from 0 to 1."""
    feedback: str = ""
    """What the model may be told. It never holds the tests or the reference."""


class RunningScorer(ABC):
    """Grades the last reply by running it."""

    language: str
    """As a code fence names it."""

    @abstractmethod
    def check(self, task: Task) -> None:
        """Raise `InputError` for a task that cannot be graded, or if there is no sandbox."""

    @abstractmethod
    async def run(self, task: Task, reply: str) -> Trial:
        """Run the text of a reply against the task's answer."""

    async def examples(self, task: Task, reply: str) -> str:
        """Further feedback, from what the task lets the model see."""
        return ""

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        """Grade the last reply."""
        return (await self.run(task, last_reply(messages))).score
