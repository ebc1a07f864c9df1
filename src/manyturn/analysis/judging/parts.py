"""Which parts of a stored episode a rubric grades."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from manyturn.core.episodes import Arm, Episode, Turn
from manyturn.core.messages import Message
from manyturn.core.specs import spec_name
from manyturn.core.tasks import Task
from manyturn.runs.logged_tasks import REPLAY
from manyturn.runs.logs.conversation import LOGGED
from manyturn.scorers.judging import Rubric
from manyturn.scorers.judging.prompts import spoken


class Part(NamedTuple):
    turn: int
    """Counts the replies from 1, without tool steps; 0 is the whole conversation."""
    messages: tuple[Message, ...]
    task: Task | None

    @property
    def length(self) -> int:
        """The characters of what is graded."""
        graded = self.messages[-1:] if self.turn else self.messages
        return sum(len(spoken(message)) for message in graded if message.role == "assistant")


def parts_of(episode: Episode, rubric: Rubric) -> list[Part]:
    """Per turn, every reply; or those that the task's reference or checklist is for, if any."""
    if rubric.per == "episode":
        parts = [Part(0, episode.messages, episode.task)]
    else:
        parts = [
            Part(number, messages, _task_at(episode.task, messages))
            for number, messages in enumerate(_replies(episode), 1)
        ]
    keyed = [part for part in parts if rubric.has_key_in(part.task)]
    if not keyed and not rubric.needs_checklist:
        return parts
    return keyed if episode.task and episode.task.turns else keyed[-1:]


def matched(own: list[Part], other: list[Part]) -> list[tuple[Part, Part]]:
    """Turn by turn if both have the same turns, and else the last of each."""
    if [part.turn for part in own] != [part.turn for part in other]:
        own, other = own[-1:], other[-1:]
    return list(zip(own, other, strict=False))


def has_given_history(arm: Arm) -> bool:
    """Whether logged or gold replies stand in its transcripts in place of the model's own."""
    if spec_name(arm.protocol) == REPLAY:
        return arm.model != LOGGED and "history=own" not in arm.protocol
    return "history=gold" in arm.protocol


def _replies(episode: Episode) -> Iterator[tuple[Message, ...]]:
    said = episode.messages
    standing = {turn.position: turn for turn in episode.turns if turn.position < len(said)}
    final = [turn for at, turn in standing.items() if not said[at].tool_calls]
    for turn in final or list(standing.values())[-1:]:
        yield *said[: turn.position], _own_reply(episode, turn)


def _own_reply(episode: Episode, turn: Turn) -> Message:
    """The transcript has the reply as a strategy left it, unless a given one took its place."""
    replies, arm = [call.reply for call in turn.calls if call.purpose == "policy"], episode.arm
    replaced = arm is not None and has_given_history(arm) and turn is not episode.turns[-1]
    plain = arm is not None and arm.context == "none"
    return replies[-1] if replies and (plain or replaced) else episode.messages[turn.position]


def _task_at(task: Task | None, messages: tuple[Message, ...]) -> Task | None:
    """Each turn of a script has its own answer."""
    if task is None or not task.turns:
        return task
    asked = [message.text for message in messages if message.role == "user"]
    if (
        not 0 < len(asked) <= len(task.turns)
        or (turn := task.turns[len(asked) - 1]).user != asked[-1]
    ):
        return task
    return replace(task, answer=turn.answer, meta=task.meta | turn.meta)
