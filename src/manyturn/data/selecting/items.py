"""What is compared of a conversation or a task, and a temporary file that holds it."""

import math
import os
from array import array
from collections.abc import Sequence
from typing import IO

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from manyturn.context.reading import size
from manyturn.core.episodes import Episode
from manyturn.core.hashing import derive_seed
from manyturn.core.media import attached
from manyturn.core.messages import SYSTEM_ROLES, Json, Message
from manyturn.core.tasks import Task
from manyturn.data.selecting.words import Hashes, capitalised_in, hashed, numbers_in, words_in


class Item(Struct, frozen=True, array_like=True, gc=False):
    """The words leave out the system prompt, which may be most of the text and the same in all."""

    name: str
    exact: int
    """A hash of all that is said."""
    facts: int
    """A hash of what near duplicates must have in common."""
    words: bytes
    """The hashes of the user's words, and then of those of the assistant and its tools."""
    asked: int
    """How many of the words are the user's."""
    capitalised: bytes
    tokens: int
    score: float = math.nan

    def hashes(self) -> Hashes:
        return np.frombuffer(self.words, np.uint32)


def said_in(message: Message) -> str:
    calls = (f"\n{call.name} {call.arguments}" for call in message.tool_calls)
    return message.text + "".join(calls) if message.tool_calls else message.text


def words_by_message(messages: Sequence[Message]) -> list[list[bytes]]:
    return [[] if each.role in SYSTEM_ROLES else words_in(said_in(each)) for each in messages]


def request_of(task: Task) -> str:
    return task.prompt or "\n".join(turn.user for turn in task.turns)


def exact_key(messages: Sequence[Message]) -> int:
    """The ids of tool calls are left out, as they differ in each copy."""
    return derive_seed([(each.role, said_in(each), attached(each)) for each in messages])


def conversation_item(name: str, episode: Episode, words: Sequence[list[bytes]]) -> Item:
    asked: list[bytes] = []
    answered: list[bytes] = []
    requests: list[str] = []
    replies: list[str] = []
    for message, own in zip(episode.messages, words, strict=True):
        if message.role not in SYSTEM_ROLES:
            (asked if message.role == "user" else answered).extend(own)
            (requests if message.role == "user" else replies).append(said_in(message))
    request = "\n".join(requests)
    facts = (
        numbers_in(request, with_signs=True),
        numbers_in("\n".join(replies)),
        [parts for message in episode.messages if (parts := attached(message))],
        episode.task and episode.task.answer,
    )
    return Item(
        name,
        exact_key(episode.messages),
        derive_seed(facts),
        hashed(asked + answered).tobytes(),
        len(asked),
        hashed(capitalised_in(request)).tobytes(),
        size(episode.messages),
        episode.score.value if episode.score else math.nan,
    )


def task_item(name: str, task: Task) -> Item:
    request = request_of(task)
    graded = [task.system, task.choices, task.answer, [turn.answer for turn in task.turns]]
    if media := attached_to(task):
        graded.append(media)
    words = words_in(request)
    return Item(
        name,
        derive_seed(request, graded),
        derive_seed(numbers_in(request, with_signs=True), graded),
        hashed(words).tobytes(),
        len(words),
        hashed(capitalised_in(request)).tobytes(),
        size(Message("user", text) for text in (task.system, request) if text),
    )


def attached_to(source: Task | Episode) -> list[dict[str, Json]]:
    """The images and recordings that the user sends."""
    if isinstance(source, Episode):
        return [part for each in source.messages if each.role == "user" for part in attached(each)]
    groups = *source.attachments, *(turn.attachments for turn in source.turns)
    return [part for group in groups for part in group]


class Shelf:
    """Items by number. Only a few figures of each stay in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._ends = array("q", [0])
        self._decode = msgspec.msgpack.Decoder(Item).decode
        self.exact, self.tokens, self.scores = array("q"), array("q"), array("d")

    def __len__(self) -> int:
        return len(self.exact)

    def __getitem__(self, number: int) -> Item:
        start = self._file.seek(self._ends[number])
        return self._decode(self._file.read(self._ends[number + 1] - start))

    def add(self, item: Item) -> None:
        self._file.seek(0, os.SEEK_END)
        self._ends.append(self._ends[-1] + self._file.write(msgspec.msgpack.encode(item)))
        self.exact.append(item.exact)
        self.tokens.append(item.tokens)
        self.scores.append(item.score)

    def qualities(self) -> NDArray[np.float64]:
        """The scores. An item without one counts as the mean of the others."""
        scores = np.array(self.scores, np.float64)
        known = ~np.isnan(scores)
        return np.where(known, scores, scores[known].mean() if known.any() else 1.0)
