"""What a chat template does with tools, learned by rendering a small conversation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from manyturn.core.messages import Json
from manyturn.models.calling.markup import OPEN, Tools, find_calls

Render: TypeAlias = Callable[[list[dict[str, Json]], Tools], str]
"""Gives the prompt for the next reply, or nothing if the template refuses the conversation."""

_NAME, _QUESTION, _ANSWER, _RESULT = "probe_tool", "probe question", "probe answer", "probe result"
_SCHEMA = {
    "type": "object",
    "properties": {"key": {"type": "string", "description": "A key."}},
    "required": ["key"],
}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": _NAME, "description": "A tool.", "parameters": _SCHEMA},
    }
]
_ID = "123456789"
_CALL = {"id": _ID, "type": "function", "function": {"name": _NAME, "arguments": {"key": "value"}}}


@dataclass(frozen=True, slots=True)
class ToolSupport:
    native: bool
    """The template shows tools and results, and asks for calls in a form that we can read."""
    writes_calls: bool
    """It renders a message's `tool_calls`. Some expect them in the text."""
    takes_written: bool
    """It lets a result follow a reply whose calls are in its text."""
    takes_system: bool


def probe(render: Render) -> ToolSupport:
    asked = {"role": "user", "content": _QUESTION}
    result = {"role": "tool", "content": _RESULT, "tool_call_id": _ID, "name": _NAME}
    said = {"role": "assistant", "content": _ANSWER}
    opening = render([asked], _TOOLS)
    called = render([asked, said | {"content": "", "tool_calls": [_CALL]}, result], _TOOLS)
    # Where the reply does not extend its prompt, the difference is an empty think block.
    reply = called.removeprefix(opening).rpartition(_QUESTION)[2]
    writes_calls = _NAME in reply.partition(_RESULT)[0]
    if writes_calls:
        readable = find_calls(reply, _TOOLS)[1][:1] == [(_NAME, '{"key": "value"}')]
    else:
        readable = OPEN in opening
    written = render([asked, said, result, said, asked], _TOOLS)
    return ToolSupport(
        native=_NAME in opening and _RESULT in called and readable,
        writes_calls=writes_calls,
        takes_written=_RESULT in written,
        takes_system=_ANSWER in render([{"role": "system", "content": _ANSWER}, asked], ()),
    )
