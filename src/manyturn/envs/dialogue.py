"""An `Env` for a scripted user, whose side of the conversation is an async generator."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from typing import TypeAlias

from msgspec.structs import replace

from manyturn.core.episodes import Ending, Score, Step
from manyturn.core.interfaces import Scorer
from manyturn.core.media import Part
from manyturn.core.messages import Message
from manyturn.core.tasks import Task

Steps: TypeAlias = AsyncGenerator[Step, None]


class Dialogue:
    """Runs a script. Each `yield chat.say(...)` returns once the model has replied."""

    def __init__(
        self, task: Task, scorer: Scorer, script: Callable[["Dialogue"], Steps], *, turns: int
    ) -> None:
        self.task = task
        self.scorer = scorer
        self.turns = turns
        """The most replies that the script asks for; a run estimates the time left from it."""
        self.messages: list[Message] = []
        self._steps = script(self)

    async def start(self) -> Step:
        return await anext(self._steps)

    async def step(self, reply: Message) -> Step:
        self.messages.append(reply)
        return await anext(self._steps)

    async def close(self) -> None:
        await self._steps.aclose()

    def say(self, said: str | Message, *, reward: float = 0.0, score: Score | None = None) -> Step:
        """Send a user message; the first comes after the task's system prompt."""
        opens = self.task.system and not self.messages
        system = (Message("system", self.task.system),) if opens else ()
        messages = (*system, Message("user", said) if isinstance(said, str) else said)
        self.messages += messages
        return Step(messages, reward=reward, score=score)

    async def grade(self, task: Task | None = None) -> Score:
        """Score the latest reply, against the dialogue's own task unless another is given."""
        return await self.scorer.score(task or self.task, tuple(self.messages), None)


def told(task: Task, text: str, shards: Iterable[int] | None = None) -> Message:
    """A user message that gives these shards (from 0; by default all), with their attachments.

    Each attachment stands before the line that has its shard's words, where `text` has them.
    """
    if not task.attachments:
        return Message("user", text)
    parts: list[Part] = []
    written = read = 0
    for index in range(len(task.shards)) if shards is None else shards:
        words = task.shards[index]
        if words and (at := text.find(words, read)) >= 0:
            cut, read = text.rfind("\n", 0, at) + 1, at + len(words)
        else:
            cut = read and (text.find("\n", read) + 1 or len(text))
        if task.attachments[index]:
            if text[written:cut].strip():
                parts.append({"type": "text", "text": text[written:cut].removesuffix("\n")})
                written = cut
            parts += task.attachments[index]
    if parts and text[written:].strip():
        parts.append({"type": "text", "text": text[written:]})
    return Message("user", tuple(parts) or text)


def finish(score: Score, *, reward: float | None = None) -> Step:
    """End the episode. Unless told otherwise, the last reply earns the whole score."""
    return Step(reward=score.value if reward is None else reward, score=score, ending=Ending())


def with_metrics(score: Score, **metrics: float | None) -> Score:
    """Add a protocol's own figures to a score. `None` marks one that is undefined here."""
    defined = {name: float(value) for name, value in metrics.items() if value is not None}
    return replace(score, metrics=score.metrics | defined)


def fixed_dialogue(
    task: Task,
    scorer: Scorer,
    texts: Sequence[str | Message],
    grade: Callable[[Dialogue], Awaitable[Score]] = Dialogue.grade,
) -> Dialogue:
    """Send each text in turn, whatever the replies, and grade the last reply."""

    async def script(chat: Dialogue) -> Steps:
        for text in texts:
            yield chat.say(text)
        yield finish(await grade(chat))

    return Dialogue(task, scorer, script, turns=len(texts))
