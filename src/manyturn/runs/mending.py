"""A recorded conversation, mended so that a server will take it again."""

from collections.abc import Sequence
from itertools import count, takewhile

from msgspec.structs import replace

from manyturn.core.episodes import Episode
from manyturn.core.messages import SYSTEM_ROLES, TRANSCRIPT, Json, Message
from manyturn.envs.protocols.logged import NOT_LOGGED, Log
from manyturn.envs.tools.toolbox import wire_name
from manyturn.models.http.wire import arguments_object
from manyturn.runs.tidying import bare, tool_name, tools_offered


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
        if isinstance(tool.get("function"), dict) and (name := wire_name(tool_name(tool)))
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
