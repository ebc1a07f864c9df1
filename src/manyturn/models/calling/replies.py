"""Between a reply's text and a message with tool calls, both ways."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from manyturn.core.calls import Options
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.messages import WRITTEN_FIELD, Json, Message, ToolCall
from manyturn.models.calling.markup import CLOSE, OPEN, Tools, find_calls

_TAG = re.compile(r"<(?=/?tool_(?:call|response)\b|\|python_tag\|>)|\[(?=TOOL_CALLS\])")


@dataclass(frozen=True, slots=True)
class CallReader:
    """Reads the calls in the reply to one request."""

    tools: Tools
    salt: str = ""

    @classmethod
    def of(cls, messages: Sequence[Message], options: Options) -> "CallReader | None":
        """`None` if the request allows no call."""
        if not (tools := offered(options)):
            return None
        # The seed's low bits are those that cross HTTP.
        return cls(tools, digest((options.seed or 0) % 2**31, len(messages), messages[-1:]))

    def read(self, reply: Message) -> Message:
        """Move the calls in the text to `tool_calls`."""
        words, found = find_calls(reply.text, self.tools)
        if not found or reply.tool_calls:
            return reply
        calls = tuple(
            ToolCall(short_id(self.salt, reply.text, index), name, arguments)
            for index, (name, arguments) in enumerate(found)
        )
        extra = reply.extra | {WRITTEN_FIELD: reply.text}
        return replace(reply, content=words or None, tool_calls=calls, extra=extra)


def offered(options: Options) -> Tools:
    """The tools that `tool_choice` leaves to the model."""
    choice = options.extra.get("tool_choice") or "auto"
    word = choice.get("type") if isinstance(choice, dict) else choice
    if options.tools and word not in ("auto", "none"):
        raise InputError(
            f"This model cannot be forced to call a tool (tool_choice={choice!r:.80}). "
            "Use auto or none, or a server that constrains its output."
        )
    return () if word == "none" else options.tools


def short_id(*values: object) -> str:
    """Mistral's templates refuse an id that has not exactly nine characters."""
    return digest(*values)[:9]


def as_written(reply: Message, tools: Tools) -> str | None:
    """The model's own text for a reply with calls, unless it is lost or the reply was edited."""
    text = reply.extra.get(WRITTEN_FIELD)
    said = reply.text, [(call.name, call.arguments) for call in reply.tool_calls]
    return text if isinstance(text, str) and find_calls(text, tools) == said else None


def spelled_out(reply: Message, tools: Tools) -> Message:
    """A reply with its calls in its text: the model's own, or else JSON between tags."""
    lines = [reply.text, *map(_tagged, reply.tool_calls)]
    text = as_written(reply, tools) or "\n".join(filter(None, lines))
    extra = {key: value for key, value in reply.extra.items() if key != WRITTEN_FIELD}
    return replace(reply, content=text, tool_calls=(), extra=extra)


def defused(message: Message) -> Message:
    """Escape the markers in a user's or a tool's text, so that not even a quote is a call."""
    if message.role not in ("user", "tool") or not _TAG.search(message.text):
        return message
    if not isinstance(message.content, tuple):
        return replace(message, content=_escaped(message.text))
    parts = (
        part | {"text": _escaped(part["text"])} if part["type"] == "text" else part
        for part in message.content
    )
    return replace(message, content=tuple(parts))


def call_deltas(reply: Message) -> list[dict[str, Json]]:
    """The `tool_calls` of a streamed delta."""
    return [call.to_dict() | {"index": index} for index, call in enumerate(reply.tool_calls)]


def _tagged(call: ToolCall) -> str:
    name = json.dumps(call.name, ensure_ascii=False)
    return f'{OPEN}{{"name": {name}, "arguments": {call.arguments.strip() or "{}"}}}{CLOSE}'


def _escaped(text: str) -> str:
    return _TAG.sub(lambda found: "&lt;" if found[0] == "<" else "&#91;", text)
