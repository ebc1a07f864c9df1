"""The tool calls of a conversation, and how their values are compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.scorers.adapter import required_answer

ERROR = "Error: "
"""How the result of a failed call begins."""


@dataclass(frozen=True, slots=True)
class Made:
    """A call that the assistant made."""

    name: str
    arguments: Json
    """The model's own text, if that was not JSON."""
    failed: bool = False


def calls_made(messages: Sequence[Message]) -> list[Made]:
    """Every call, in order."""
    made: list[Made] = []
    waiting: dict[str | None, list[int]] = {}  # An app may use an id twice, or none.
    for message in messages:
        if message.tool_calls:
            waiting = {}
        for call in message.tool_calls:
            waiting.setdefault(call.id or None, []).append(len(made))
            arguments = _decoded(call.arguments.strip() or "null")
            made.append(Made(call.name, {} if arguments is None else arguments))
        if message.role == "tool" and (places := waiting.get(message.tool_call_id or None)):
            place = places.pop(0)
            made[place] = replace(made[place], failed=message.text.startswith(ERROR))
    return made


def last_turn(messages: Sequence[Message]) -> Sequence[Message]:
    """The user's last message, and all that follows it."""
    start = max((at for at, each in enumerate(messages) if each.role == "user"), default=0)
    return messages[start:]


def json_answer(task: Task) -> Json:
    """The task's answer, which a table's cell gives as JSON text."""
    answer = required_answer(task)
    value = _decoded(answer) if isinstance(answer, str) else answer
    if isinstance(value, str) and value == answer and value.lstrip().startswith(("[", "{")):
        raise InputError(
            f"The answer {value[:60]!r} is not JSON. Put keys and texts in double quotes."
        )
    return value


def same(one: Json, other: Json) -> bool:
    """Whether two JSON values are equal, to within rounding. `true` is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, bool) != isinstance(other, bool):
        return False
    if isinstance(one, float) and isinstance(other, float | int) and abs(other) < 1e300:
        return math.isclose(one, other, rel_tol=1e-12, abs_tol=1e-9)
    if isinstance(other, float) and isinstance(one, int):
        return same(other, one)
    return bool(one == other)


def _decoded(text: str) -> Json:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return text
