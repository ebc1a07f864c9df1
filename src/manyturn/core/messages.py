"""Chat messages in the OpenAI shape. Fields that we do not know are kept as they came."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self, TypeAlias

import msgspec
from msgspec import Struct

from manyturn.core.errors import InputError
from manyturn.core.hashing import digest

Json: TypeAlias = Any

SYSTEM_ROLES = ("system", "developer")
ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")
RESULT_ROLES = ("tool", "function")
"""Of a tool's result. `function` is the older name, which logs and clients still use."""

WRITTEN_FIELD = "manyturn_written"
"""In `extra`: calls as a local model wrote them, so the next prompt extends what it sampled."""
TRANSCRIPT = "transcript"
"""In an audio part: the words that were said. A run withholds them from the model under test."""


class ToolCall(Struct, frozen=True, omit_defaults=True):
    """A request to run a tool. `arguments` is the model's own text, so it may be broken JSON."""

    id: str
    name: str
    arguments: str = ""
    extra: dict[str, Json] = {}

    @classmethod
    def from_dict(cls, data: Mapping[str, Json]) -> Self:
        """Read an OpenAI-style tool call."""
        extra = dict(data)
        function = dict(extra.pop("function", None) or {})
        name, arguments = function.pop("name", None), function.pop("arguments", None)
        if arguments is not None and not isinstance(arguments, str):
            arguments = msgspec.json.encode(arguments).decode()
        if extra.get("type") == "function":
            del extra["type"]
        if function:
            extra["function"] = function
        return cls(str(extra.pop("id", None) or ""), str(name or ""), arguments or "", extra)

    def to_dict(self) -> dict[str, Json]:
        """The OpenAI-style form."""
        data = {"id": self.id, "type": "function", **self.extra}
        if data["type"] == "function":
            known = {"name": self.name, "arguments": self.arguments}
            data["function"] = known | self.extra.get("function", {})
        return data


class Message(Struct, frozen=True, omit_defaults=True, dict=True):
    """One message. `content` is text, or OpenAI-style text, image and audio parts."""

    role: str
    content: str | tuple[dict[str, Json], ...] | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    reasoning: str | None = None
    extra: dict[str, Json] = {}

    @property
    def text(self) -> str:
        """What the message says in words, with those of a recording if they are known."""
        if self.content is None or isinstance(self.content, str):
            return self.content or ""
        return "\n".join(words for part in self.content if (words := _words(part)) is not None)

    @cached_property
    def digest(self) -> str:
        """Internal: the hash under which the message is stored."""
        return digest(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Json]) -> Self:
        """Read an OpenAI-style message."""
        if type(data) is dict and len(data) == 2:  # Most are plain text, and histories are long.
            role, content = data.get("role"), data.get("content")
            if type(role) is str and type(content) is str:
                return cls(role, content)
        try:
            known = msgspec.convert(data, _KnownFields)
            tool_calls = tuple(map(ToolCall.from_dict, known.tool_calls or ()))
        except (TypeError, ValueError, msgspec.ValidationError) as error:
            raise InputError(f"Not an OpenAI-style chat message: {error}.") from error
        if isinstance(known.content, tuple) and not all(map(_is_part, known.content)):
            raise InputError("Each part of a message needs a `type`, and a text part its `text`.")
        # `reasoning_content` stays among the extras, as some servers want it back by that name.
        extra = {key: value for key, value in data.items() if key not in known.__struct_fields__}
        reasoning = known.reasoning or extra.get("reasoning_content")
        reasoning = reasoning if isinstance(reasoning, str) and reasoning else None
        return cls(known.role, known.content, tool_calls, known.tool_call_id, reasoning, extra)

    def to_dict(self) -> dict[str, Json]:
        """The OpenAI-style form."""
        content = list(self.content) if isinstance(self.content, tuple) else self.content
        data: dict[str, Json] = {"role": self.role, "content": content}
        if self.tool_calls:
            data["tool_calls"] = [call.to_dict() for call in self.tool_calls]
        if self.tool_call_id is not None:
            data["tool_call_id"] = self.tool_call_id
        if self.reasoning and self.reasoning != self.extra.get("reasoning_content"):
            data["reasoning"] = self.reasoning
        return data | self.extra


class _KnownFields(Struct):
    role: str
    content: str | tuple[dict[str, Json], ...] | None = None
    tool_calls: tuple[dict[str, Json], ...] | None = None
    tool_call_id: str | None = None
    reasoning: str | None = None


def _words(part: Mapping[str, Json]) -> str | None:
    if part["type"] == "text":
        return str(part.get("text", ""))
    words = part.get(TRANSCRIPT) if part["type"] == "input_audio" else None
    return words if isinstance(words, str) else None


def _is_part(part: Mapping[str, Json]) -> bool:
    return "type" in part and (part["type"] != "text" or isinstance(part.get("text"), str))


def shared_prefix(one: tuple[Message, ...], other: tuple[Message, ...]) -> int:
    """How many messages both begin with."""
    most = min(len(one), len(other))
    if one[:most] == other[:most]:  # As at nearly every turn, and with no loop in Python.
        return most
    return next(at for at in range(most) if one[at] is not other[at] and one[at] != other[at])


def split_reasoning(message: Message) -> Message:
    """Move a leading think block from the text of a reply to its `reasoning`.

    The opening tag is absent when the prompt held it, and the closing one when the reply was cut.
    """
    text = message.content
    if not isinstance(text, str) or message.reasoning:
        return message
    thought, closed, answer = text.partition("</think>")
    opened = text.lstrip().startswith("<think>")
    if not opened and (not closed or "<think>" in thought):
        return message
    thought = thought.strip().removeprefix("<think>").strip()
    return msgspec.structs.replace(message, content=answer.lstrip(), reasoning=thought or None)
