"""Logged messages and tools in the OpenAI shape, whichever API or data set they came from."""

from collections.abc import Iterable, Sequence
from itertools import count

import msgspec
from msgspec.structs import replace

from manyturn.core.errors import InputError, describe
from manyturn.core.messages import Json, Message, ToolCall
from manyturn.models.http.anthropic_requests import read_tool, read_turn
from manyturn.models.http.wire import MALFORMED
from manyturn.runs.logs.fields import Fields, as_list, as_number, plain_name, spelled, unpacked
from manyturn.tasks.formats.values import excerpt

ROLE = spelled("role from speaker sender author sender_type author_role message_role")
CONTENT = spelled("content value text message utterance body message_text message_content parts")
_CALLS, _FUNCTION_CALL = spelled("tool_calls"), spelled("function_call")
_CALL_ID, _REASONING, _WEIGHT = spelled("tool_call_id"), spelled("reasoning"), spelled("weight")
_TYPE, _TEXT = spelled("type"), spelled("text")  # LangChain gives a role as the type.
_SILENT = spelled("refusal audio reasoning_content")

MAX_MESSAGES = 5000
TOO_MANY = f"A conversation may have {MAX_MESSAGES:,} messages. Split this one up."

_PLAIN = ("user", "assistant", "system")
_TEXT_PARTS = spelled("text input_text output_text")
_CALLING = "calling"
_ROLES = {
    name: role
    for role, names in {
        "user": "user human customer client caller prompter visitor",
        "assistant": "assistant gpt chatgpt model ai bot chatbot agent bard bing claude",
        "system": "system",
        "developer": "developer",
        "tool": "tool function observation function_response tool_response tool_result ipython",
        _CALLING: "function_call tool_call",
    }.items()
    for name in spelled(names)
}
_ANTHROPIC_BLOCKS = {"tool_use", "tool_result", "thinking", "redacted_thinking", "server_tool_use"}


def read_messages(items: Json) -> tuple[Message, ...]:
    """A list of messages, in which each tool call has an id and each result names its call."""
    messages: list[Message] = []
    for number, item in enumerate(as_list(items, "messages"), 1):
        try:
            messages += read_message(item)
        except MALFORMED as error:
            raise InputError(f"Message {number}: {in_words(error)}") from error
        if len(messages) > 2 * MAX_MESSAGES:  # Calls that were logged apart are yet to be joined.
            raise InputError(TOO_MANY)
    return paired(messages)


def in_words(error: Exception) -> str:
    """What is wrong with a record, given what went wrong in reading it."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, KeyError):
        return f"The field {error} is missing. Add it."
    return f"A field has the wrong shape ({describe(error)}). Correct it."


def read_message(item: Json) -> list[Message]:
    """One logged message; Anthropic's may hold several tool results."""
    if not isinstance(item, dict):
        raise InputError(f"Found {excerpt(item)}. Give an object with `role` and `content`.")
    if len(item) == 2 and type(item.get("content")) is str and item.get("role") in _PLAIN:
        return [Message(item["role"], item["content"])]
    fields = Fields(item)
    if (written := fields.take(ROLE)) in (None, ""):
        written = fields.take(_TYPE)
    role, content = _role(written), fields.take(CONTENT)
    if content == []:  # Some exports have the words in a second field.
        content = fields.take(_TEXT) or content
    calls = as_list(fields.take(_CALLS), "tool_calls")
    if legacy := unpacked(fields.take(_FUNCTION_CALL)):
        calls = [*calls, legacy]
    if role == _CALLING:
        written = unpacked(content)
        role, content, calls = "assistant", None, written if type(written) is list else [written]
    if not (calls or fields.lists(CONTENT) or fields.lists(_REASONING + _SILENT)):
        found = ", ".join(map(excerpt, list(item)[:8]))
        raise InputError(f"It has no `content`, only {found}. Give its text that name.")
    call_id, reasoning, weight = map(fields.take, (_CALL_ID, _REASONING, _WEIGHT))
    known: dict[str, Json] = {
        "role": role,
        "content": _content(content, role),
        "tool_calls": list(map(_call, calls)),
    }
    extra = fields.rest()
    if weight is not None:
        extra["weight"] = int(weight) if (weight := as_number(weight)) in (0, 1) else weight
    if call_id is not None:
        known["tool_call_id"] = str(call_id)
    if reasoning is not None:
        known["reasoning"] = as_text(reasoning)
    if has_blocks(known["content"]):
        turns = [message for message, _ in read_turn(known)]
        return [replace(_simplified(each), extra=each.extra | extra) for each in turns]
    return [_simplified(Message.from_dict(extra | known))]


def has_blocks(content: Json) -> bool:
    """Whether content has a block that only Anthropic's API knows."""
    return isinstance(content, list) and any(
        isinstance(part, dict) and (part.get("type") in _ANTHROPIC_BLOCKS or "source" in part)
        for part in content
    )


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def is_role(name: str) -> bool:
    return plain_name(name) in _ROLES


def _role(written: Json) -> str:
    written = written.get("role", written) if isinstance(written, dict) else written
    if role := _ROLES.get(plain_name(str(written))):
        return role
    if written is None:
        raise InputError("There is no role. Give user, assistant, system or tool.")
    raise InputError(
        f"{excerpt(written)} is not a role. Give user, assistant, system or tool; or, where "
        "speakers have names, import with --assistant NAME."
    )


def _content(content: Json, role: str) -> Json:
    if content is None or isinstance(content, str):
        return content
    parts = list(map(_part, content if isinstance(content, list) else [content]))
    is_data = role == "tool" and not any(
        isinstance(part, dict) and part.get("type") in ("text", "image", "image_url")
        for part in (content if isinstance(content, list) else ())
    )
    return as_text(content) if is_data or isinstance(content, int | float) else parts


def _part(part: Json) -> Json:
    match part:
        case str():
            return {"type": "text", "text": part}
        case {"text": str()} if plain_name(str(part.get("type") or "text")) in _TEXT_PARTS:
            return part | {"type": "text"}
    return part


def _simplified(message: Message) -> Message:
    match message.content:
        case ({"type": "text", "text": text} as part,) if len(part) == 2:
            return replace(message, content=text)
    return message


def _call(call: Json) -> dict[str, Json]:
    """Data sets leave out the wrapper that the API puts around a name and its arguments."""
    if not isinstance(call, dict):
        raise InputError(f"The tool call is {excerpt(call)}. Give its `name` and `arguments`.")
    if "function" in call or "custom" in call:
        return call
    rest = dict(call)
    name, keys = (
        rest.pop("name"),
        [key for key in ("arguments", "args", "parameters") if key in call],
    )
    arguments = rest.pop(keys[0]) if keys else {}
    return rest | {"type": "function", "function": {"name": name, "arguments": arguments}}


def paired(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Give ids to the calls and results that lack them. A result answers the nearest call."""
    taken = {call.id for message in messages for call in message.tool_calls}
    if not taken:
        return tuple(messages)
    fresh = (name for number in count(1) if (name := f"call{number:05}") not in taken)
    named: list[Message] = []
    waiting: list[ToolCall] = []
    answered: ToolCall | None = None
    for message in messages:
        if message.tool_calls:
            waiting = [
                each if each.id else replace(each, id=next(fresh)) for each in message.tool_calls
            ]
            message = replace(message, tool_calls=tuple(waiting))
        elif message.role == "tool":
            if waiting:
                answered = _answered(message, waiting)
                waiting.remove(answered)
            if answered and not message.tool_call_id:
                message = replace(message, tool_call_id=answered.id)
        named.append(message)
    return tuple(named)


def _answered(result: Message, waiting: Sequence[ToolCall]) -> ToolCall:
    by_id = [call for call in waiting if call.id == result.tool_call_id]
    by_name = [call for call in waiting if call.name == result.extra.get("name")]
    return (by_id or by_name or waiting)[0]


def read_tools(*lists: Json) -> tuple[dict[str, Json], ...]:
    """Tool definitions, also those of the older `functions` field and of Anthropic's API."""
    tools: Iterable[Json] = (tool for each in lists for tool in as_list(each, "tools"))
    return tuple(map(_tool, map(unpacked, tools)))


def _tool(tool: Json) -> dict[str, Json]:
    if isinstance(tool, str):
        tool = {"name": tool}
    if not isinstance(tool, dict):
        raise InputError(f"The tool {excerpt(tool)} is not an object. Give its `name`.")
    if "input_schema" in tool or "function" in tool or tool.get("type", "function") != "function":
        return read_tool(tool)
    function = {key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": function}
