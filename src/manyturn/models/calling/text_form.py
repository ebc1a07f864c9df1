"""A conversation with tools, for a model that knows only system, user and assistant text."""

import json
from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from manyturn.core.media import attached
from manyturn.core.messages import SYSTEM_ROLES, Json, Message
from manyturn.models.calling.markup import Tools, functions, properties
from manyturn.models.calling.replies import defused, spelled_out

_HOW = (
    "To call a tool, reply with only:\n"
    '<tool_call>{"name": "tool_name", "arguments": {"argument": "value"}}</tool_call>\n'
    "The first exchange is only an example."
)
# Small models follow no description of the form, but they do copy an earlier turn.
_EXAMPLE = (
    Message("user", "What is the capital of Nepal?"),
    Message(
        "assistant",
        '<tool_call>{"name": "get_capital", "arguments": {"country": "Nepal"}}</tool_call>',
    ),
    Message("user", "Result of get_capital: Kathmandu"),
    Message("assistant", "The capital of Nepal is Kathmandu."),
)


def in_text_form(messages: Sequence[Message], tools: Tools) -> tuple[Message, ...]:
    """Tools go in the system prompt, calls in the assistant's text, and results in user turns."""
    if not tools and not any(message.tool_calls for message in messages):
        return tuple(messages)
    names: dict[str | None, str] = {}
    plain: list[Message] = []
    after_result = False
    for message in map(defused, messages):
        names |= {call.id: call.name for call in message.tool_calls}
        is_result = message.role == "tool"
        if is_result:
            message = _result(message, names.get(message.tool_call_id, "a tool"))
        elif message.tool_calls:
            message = spelled_out(message, tools)
        # Many templates insist that the user and the assistant take turns.
        if after_result and message.role == "user":
            plain[-1] = joined(plain[-1], message)
        else:
            plain.append(message)
            after_result = is_result
    if not tools:
        return tuple(plain)
    system = list(takewhile(lambda message: message.role in SYSTEM_ROLES, plain))
    guide = Message("system", describe_tools(tools))
    last = joined(system[-1], guide) if system else guide
    return (*system[:-1], last, *_EXAMPLE, *plain[len(system) :])


def describe_tools(tools: Tools) -> str:
    lines = "\n".join(map(_signature, functions(tools)))
    return f"You can call these tools:\n{lines}\n\n{_HOW}"


def joined(first: Message, second: Message) -> Message:
    """One message in the role of the first, with the content of both."""
    if isinstance(first.content, tuple) or isinstance(second.content, tuple):
        return replace(first, content=(*_parts(first), *_parts(second)))
    return replace(first, content=f"{first.text}\n\n{second.text}")


def _parts(message: Message) -> tuple[dict[str, Json], ...]:
    content = message.content
    return content if isinstance(content, tuple) else ({"type": "text", "text": message.text},)


def _result(message: Message, name: str) -> Message:
    others = attached(message)
    # Not between tags, which a small model would write in place of those of a call.
    result = Message("user", f"Result of {name}: {message.text}")
    return joined(result, Message("user", others)) if others else result


def _signature(function: dict[str, Json]) -> str:
    schema, parameters = function.get("parameters") or {}, properties(function)
    required = schema.get("required") or ()
    listed = ", ".join(
        f"{key}{'' if key in required else '?'}: {_kind(each)}" for key, each in parameters.items()
    )
    head = f"- {function.get('name')}({listed}): {function.get('description') or ''}"
    notes = {key: each.get("description") for key, each in parameters.items()}
    notes["$defs"] = schema.get("$defs") and _compact(schema["$defs"])
    return "\n".join(
        [head.removesuffix(": "), *(f"  {key}: {note}" for key, note in notes.items() if note)]
    )


def _kind(schema: dict[str, Json]) -> str:
    """A type in a word where that says it all, and otherwise its JSON Schema."""
    rest = {key: value for key, value in schema.items() if key not in ("description", "title")}
    if rest.keys() == {"type"} and isinstance(rest["type"], str):
        return rest["type"]
    if rest.keys() - {"type"} == {"enum"}:
        return " | ".join(map(_compact, rest["enum"]))
    return _compact(rest) if rest else "any"


def _compact(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
