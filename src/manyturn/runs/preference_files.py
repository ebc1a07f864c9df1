"""Files of preferences, in the forms that TRL and OpenAI's fine-tuning take."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from manyturn.core.calls import Call
from manyturn.core.episodes import Arm, Ending, Episode, Score, Turn
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.messages import ROLES, Json, Message, split_reasoning
from manyturn.core.tasks import Task
from manyturn.runs.logs.fields import refuse_named_media
from manyturn.tasks.fields import as_list
from manyturn.tasks.formats import Hints, read_records
from manyturn.tasks.formats.values import at_line, excerpt

log = logging.getLogger("manyturn")

_ARM = Arm("preferences", "unknown", "preferences")
_FIELDS = {
    **{name: name for name in ("prompt", "chosen", "rejected", "system", "tools")},
    "question": "prompt",
    "preferred_output": "chosen",
    "non_preferred_output": "rejected",
}


def read_preference_file(path: Path) -> Iterator[tuple[Episode, Episode, int]]:
    """Each record's better and worse episode, and the number of replies in their prompt."""
    found = ties = 0
    for row in read_records(path, Hints(known=lambda name: _plain(name) in _FIELDS)):
        with at_line(path, row.line):
            refuse_named_media(row.record)
            prompt, chosen, rejected, tools = _parts(row.record)
        if chosen == rejected:
            ties += 1
            continue
        found += 1
        asked = next((message.text for message in prompt if message.role == "user"), "")
        task = Task(digest(prompt)[:12], prompt=asked)
        yield (
            _episode((*prompt, *chosen), 1.0, task, tools),
            _episode((*prompt, *rejected), 0.0, task, tools),
            sum(message.role == "assistant" for message in prompt),
        )
    if ties:
        log.warning(f"{path}: {ties:,} pairs whose two sides are the same are left out.")
    if not found:
        raise InputError(f"{path} holds no pairs. Add a record with prompt, chosen and rejected.")


def _plain(name: str) -> str:
    return str(name).strip().lower()


def _parts(
    record: Mapping[str, Json],
) -> tuple[list[Message], list[Message], list[Message], list[Json]]:
    given = {_FIELDS.get(_plain(key), _plain(key)): value for key, value in record.items()}
    if isinstance(nested := given.get("input"), dict):
        given |= {"prompt": nested.get("messages"), "tools": nested.get("tools")}
    if missing := [name for name in ("chosen", "rejected") if given.get(name) in (None, "", [])]:
        raise InputError(
            f"A pair needs chosen and rejected, and this has no {missing[0]}. Add it. To pair "
            "scored conversations, make a run of them first with: manyturn import"
        )
    prompt = _messages(given.get("prompt"), "prompt", "user")
    chosen, rejected = (_messages(given[key], key, "assistant") for key in ("chosen", "rejected"))
    if not all(any(each.role == "assistant" for each in side) for side in (chosen, rejected)):
        raise InputError("chosen and rejected must each hold a reply of the assistant. Add one.")
    opens_itself = isinstance(given.get("prompt"), str) and chosen[0].role != "assistant"
    if not prompt or opens_itself or chosen[0] == prompt[0]:  # Each side is a whole conversation.
        prompt = _shared_opening(chosen, rejected)
        chosen, rejected = chosen[len(prompt) :], rejected[len(prompt) :]
    if not prompt:
        raise InputError(
            "This pair has no prompt. Give one, or give each side as a list of messages that "
            "open alike."
        )
    if isinstance(system := given.get("system"), str) and system and prompt[0].role != "system":
        prompt.insert(0, Message("system", system))
    tools = as_list(given.get("tools") or None, "tools")
    if not all(isinstance(tool, dict) for tool in tools):
        raise InputError("tools must list OpenAI-style definitions. Give an object for each.")
    return prompt, chosen, rejected, tools


def _shared_opening(chosen: Sequence[Message], rejected: Sequence[Message]) -> list[Message]:
    """What both sides begin with, short of the last reply of either."""
    last = min(
        max(index for index, message in enumerate(side) if message.role == "assistant")
        for side in (chosen, rejected)
    )
    shared = takewhile(lambda index: chosen[index] == rejected[index], range(last))
    return [chosen[index] for index in shared]


def _messages(value: Json, name: str, role: str) -> list[Message]:
    if isinstance(value, str) and value.lstrip().startswith("[{") and "role" in value:
        with contextlib.suppress(InputError):  # A table's cell, or else text that looks like one.
            value = as_list(value, name)
    if value is None or value == "":
        return []
    if not isinstance(value, list):
        value = [value if isinstance(value, dict) else {"role": role, "content": str(value)}]
    messages = []
    for item in value:
        if not isinstance(item, dict):
            raise InputError(f"{name} lists {excerpt(item)}. Give each message a role and content.")
        # A table of messages fills the fields that one of them lacks with null.
        fields = {_plain(key): each for key, each in item.items() if each is not None}
        if (speaker := _plain(fields.get("role", ""))) not in ROLES:
            raise InputError(
                f"A message of {name} has the role {excerpt(speaker)}. "
                f"Give it one of: {', '.join(ROLES)}."
            )
        message = Message.from_dict(fields | {"role": speaker})
        messages.append(split_reasoning(message) if speaker == "assistant" else message)
    return messages


def _episode(messages: tuple[Message, ...], score: float, task: Task, tools: list[Json]) -> Episode:
    request = {"tools": tools} if tools else {}
    turns = tuple(
        Turn(index, calls=(Call(messages[:index], message, request=request, trainable=True),))
        for index, message in enumerate(messages)
        if message.role == "assistant"
    )
    return Episode(messages, turns, Ending(), Score(score), task=task, arm=_ARM)
