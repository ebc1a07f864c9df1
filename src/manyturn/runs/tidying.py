"""Recorded messages as servers and trainers take them."""

from collections.abc import Sequence
from itertools import count, takewhile

from msgspec.structs import replace

from manyturn.core.episodes import Episode
from manyturn.core.messages import SYSTEM_ROLES, TRANSCRIPT, Json, Message, ToolCall
from manyturn.envs.protocols.logged import NOT_LOGGED, Log
from manyturn.envs.tools.toolbox import wire_name
from manyturn.models.http.wire import arguments_object

_MEDIA = ("image_url", "input_audio", "file")


def bare(message: Message, *, keep: str = "") -> Message:
    """Without reasoning, or the fields of a log, a provider or our own; but parts `keep` one."""
    content: str | tuple[dict[str, Json], ...] = message.text
    if isinstance(message.content, tuple):
        parts = tuple(_part(part, keep) for part in message.content)
        only_text = all(part["type"] == "text" for part in parts)
        content = Message("", parts).text if only_text else parts
    calls = tuple(ToolCall(call.id, call.name, call.arguments) for call in message.tool_calls)
    return Message(message.role, content, calls, message.tool_call_id)


def _part(part: dict[str, Json], keep: str) -> dict[str, Json]:
    kind = part["type"]
    if kind in ("text", *_MEDIA) and kind in part:
        kept = {keep: part[keep]} if kind == "input_audio" and keep in part else {}
        return {"type": kind, kind: part[kind], **kept}
    match part:
        case {"type": "image", "source": {"url": url}}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "image", "source": {"media_type": media, "data": data}}:
            return {"type": "image_url", "image_url": {"url": f"data:{media};base64,{data}"}}
    return {"type": "text", "text": f"[{kind}]"}


def tools_offered(episode: Episode) -> list[dict[str, Json]]:
    """Every tool that the model was offered, in its latest definition."""
    lists = (
        call.request.get("tools") or () for call in episode.calls() if call.purpose == "policy"
    )
    return list({_name(tool): tool for tools in lists for tool in tools}.values())


def _name(tool: dict[str, Json]) -> str:
    function = tool.get("function")
    return str((function if isinstance(function, dict) else tool).get("name") or tool.get("type"))


def as_log(episode: Episode) -> Log:
    """Logs hold what servers refuse: empty messages, two replies in a row, calls and results
    that do not pair up, ids that repeat."""
    written = {turn.position for turn in episode.turns}
    messages: list[Message] = []
    replies: set[int] = set()
    source, at, ids, has_user = episode.messages, 0, set[str](), False
    while at < len(source):
        original, at = source[at], at + 1
        message = bare(original, keep=TRANSCRIPT)
        if message.role == "tool":
            message = Message("user", f"Result of a tool: {message.text}")
        if message.role in SYSTEM_ROLES and not message.content:
            continue
        has_user |= message.role == "user"
        if message.role == "assistant":
            if messages and messages[-1].role == "assistant":
                texts = messages.pop().text, message.text
                message = replace(message, content="\n\n".join(filter(None, texts)))
            # An app's own tool steps have no turn. A weight of 0 marks words that were given.
            if (
                has_user
                and (at - 1 in written or message.tool_calls)
                and original.extra.get("weight") != 0
            ):
                replies.add(len(messages))
        results = (
            list(takewhile(lambda each: each.role == "tool", source[at:]))
            if message.tool_calls
            else []
        )
        messages += _with_results(message, results, ids)
        at += len(results)
    return Log(tuple(messages), tuple(sorted(replies)), _tools(episode, messages))


def _with_results(reply: Message, results: list[Message], ids: set[str]) -> list[Message]:
    """A message, and one result for each of its calls. A call's further results are joined."""
    calls, answers = [], []
    for number, call in enumerate(reply.tool_calls, 1):
        own = [each for each in results if each.tool_call_id == call.id]
        if any(later.id == call.id for later in reply.tool_calls[number:]):
            own = own[:1]
        results = [each for each in results if not any(each is taken for taken in own)]
        name = call.id
        if not name or name in ids or len(name) > 40:
            name = next(fresh for n in count(len(ids) + 1) if (fresh := f"call{n:05}") not in ids)
        ids.add(name)
        calls.append(replace(call, id=name, name=wire_name(call.name)))
        contents = [bare(each) for each in own] or [Message("tool", NOT_LOGGED)]
        content = (
            "\n\n".join(each.text for each in contents) if contents[1:] else contents[0].content
        )
        answers.append(Message("tool", content, tool_call_id=name))
    return [replace(reply, tool_calls=tuple(calls)), *answers]


def _tools(episode: Episode, messages: Sequence[Message]) -> tuple[dict[str, Json], ...]:
    """A tool that was called but whose definition was not logged gets one from its calls."""
    tools = {
        name: tool | {"function": tool["function"] | {"name": name}}
        for tool in tools_offered(episode)
        if isinstance(tool.get("function"), dict) and (name := wire_name(_name(tool)))
    }
    inferred: dict[str, dict[str, Json]] = {}
    for call in (call for message in messages for call in message.tool_calls):
        if call.name not in tools:
            arguments = arguments_object(call)[0]
            inferred.setdefault(call.name, {}).update({k: _schema(v) for k, v in arguments.items()})
    for name, properties in inferred.items():
        parameters = {"type": "object", "properties": properties}
        tools[name] = {"type": "function", "function": {"name": name, "parameters": parameters}}
    return tuple(tools.values())


def _schema(value: Json) -> dict[str, Json]:
    if isinstance(value, list):
        return {"type": "array", "items": _schema(value[0] if value else "")}
    kinds = {bool: "boolean", int: "number", float: "number", dict: "object"}
    return {"type": kinds.get(type(value), "string")}
