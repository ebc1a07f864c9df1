"""One request to a model, in any generation of OpenTelemetry's GenAI conventions."""

import contextlib
import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from manyturn.core.calls import Usage
from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message
from manyturn.models.http.wire import count
from manyturn.runs.logs.conversation import Served
from manyturn.runs.logs.fields import as_list, as_name, as_number, unpacked
from manyturn.runs.logs.messages import as_text, read_messages, read_tools
from manyturn.runs.logs.readers.telemetry import Signal

_INDEXED = re.compile(r"(gen_ai\.prompt|gen_ai\.completion|llm\.request\.functions)\.(\d+\..+)")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|developer|user|assistant|tool)\.message")
_FINISH = {"max_tokens": "length", "tool_call": "tool_calls", "tool_use": "tool_calls"}


class Request(Struct):
    """What was sent, and the first of the replies."""

    sent: tuple[Message, ...]
    reply: tuple[Message, ...]
    tools: tuple[dict[str, Json], ...]
    served: Served
    model: str
    operation: str
    place: str
    start_s: float
    conversation: str = ""


def read_request(signals: Sequence[Signal]) -> Request:
    """From a span and its events. It has no messages if their text was not captured."""
    attributes: dict[str, Json] = {}
    sent: list[Json] = []
    choices: list[Json] = []
    for signal in signals:
        if said := _MESSAGE_EVENT.fullmatch(signal.event):
            sent.append({"role": said[1]} | _payload(signal))
        elif signal.event == "gen_ai.choice":
            choices.append(_choice(_payload(signal)))
        else:
            attributes |= signal.attributes
    indexed = _indexed(attributes)
    sent = _listed(attributes, "input.messages", "prompt", "user") or indexed[0] or sent
    choices = (
        _listed(attributes, "output.messages", "completion", "assistant") or indexed[1] or choices
    )
    if system := _decoded(attributes.pop("gen_ai.system_instructions", None)):
        sent = [{"role": "system", "parts": system}, *sent]
    tools = as_list(attributes.pop("gen_ai.tool.definitions", None), "tools") or [
        {key: _decoded(value) for key, value in tool.items()} for tool in indexed[2]
    ]
    if not any(each.get(key) for each in sent for key in ("parts", "content")):
        sent = choices = []
    first = {"role": "assistant"} | choices[0] if choices else {}
    finishes = [
        first.pop("finish_reason", None),
        *(attributes.get("gen_ai.response.finish_reasons") or ()),
    ]
    span = next((each for each in signals if not each.event), signals[0])
    served = _served(attributes, str(next(filter(None, finishes), "stop")).lower(), span)
    reply = read_messages(_flattened(first)) if first else ()
    kept = {"attributes": attributes} | ({"other_choices": choices[1:]} if choices[1:] else {})
    return Request(
        read_messages([message for each in sent for message in _flattened(each)]),
        (*reply[:-1], *(replace(last, extra=last.extra | kept) for last in reply[-1:])),
        read_tools(tools),
        served,
        as_name(attributes.get("gen_ai.request.model")) or served.model,
        as_name(attributes.get("gen_ai.operation.name")),
        span.place,
        span.start_s,
    )


def _listed(attributes: dict[str, Json], name: str, older: str, role: str) -> list[Json]:
    """The oldest form is one attribute, of messages or of plain text."""
    if listed := as_list(attributes.pop(f"gen_ai.{name}", None), f"gen_ai.{name}"):
        return listed
    match old := _decoded(attributes.pop(f"gen_ai.{older}", None)):
        case [{"role": _}, *_]:
            return list(old)
        case {"messages": list(messages)}:
            return messages
    return [{"role": role, "content": as_text(old)}] if old else []


def _indexed(attributes: dict[str, Json]) -> list[list[Json]]:
    """Takes out attributes such as gen_ai.prompt.2.tool_calls.0.name, as lists of objects."""
    trees: dict[str, Json] = {
        "gen_ai.prompt": {},
        "gen_ai.completion": {},
        "llm.request.functions": {},
    }
    for found in filter(None, map(_INDEXED.fullmatch, list(attributes))):
        *path, leaf = found[2].split(".", 8)
        branch = trees[found[1]]
        for key in path:
            branch = branch.setdefault(key, {})
        branch[leaf] = attributes.pop(found[0])
    return [_as_lists(tree) or [] for tree in trees.values()]


def _as_lists(tree: Json) -> Json:
    if not isinstance(tree, dict):
        return tree
    if all(key.isdecimal() for key in tree):
        return [_as_lists(tree[key]) for key in sorted(tree, key=int)]
    return {key: _as_lists(value) for key, value in tree.items()}


def _payload(signal: Signal) -> dict[str, Json]:
    """An event inside a span has no body, and holds its fields as attributes."""
    payload = _decoded(signal.body or signal.attributes.get("gen_ai.event.content"))
    if isinstance(payload, dict):
        return payload
    own = {key: value for key, value in signal.attributes.items() if not key.startswith("gen_ai.")}
    return {"content": payload} if payload else own


def _choice(payload: dict[str, Json]) -> dict[str, Json]:
    message = _decoded(payload.get("message", payload.get("content")))
    said = message if isinstance(message, dict) else {"content": message}
    return {key: payload[key] for key in ("finish_reason", "tool_calls") if key in payload} | said


def _flattened(message: dict[str, Json]) -> list[Json]:
    """OpenAI-style messages. A message of parts may hold several tool results."""
    if "parts" not in message:
        content = message.get("content")
        is_parts = isinstance(content, str) and re.match(r'\[\s*\{\s*"(type|text)"', content)
        result = (
            {"tool_call_id": message["id"]}
            if message.get("role") == "tool" and "id" in message
            else {}
        )
        return [result | message | {"content": _decoded(content) if is_parts else content}]
    rest = {key: value for key, value in message.items() if key != "parts"}
    parts = message["parts"] if isinstance(message["parts"], list) else [message["parts"]]
    results, calls, thoughts, said = (list[Json]() for _ in range(4))
    for part in parts:
        match part:
            case {"type": "tool_call_response"}:
                answer = as_text(part.get("response", part.get("result", "")))
                results.append({"role": "tool", "tool_call_id": part.get("id"), "content": answer})
            case {"type": "tool_call"}:
                calls.append(part)
            case {"type": "reasoning" | "thinking", "content": str(thought)}:
                thoughts.append(thought)
            case _:
                said.append(_part(part))
    if results and not (said or calls):
        return results
    own = {"content": said or None, "tool_calls": calls, "reasoning": "".join(thoughts) or None}
    return [*results, rest | own]


def _part(part: Json) -> Json:
    match part:
        case {"type": "text", "content": text}:
            return {"type": "text", "text": as_text(text)}
        case {"type": "uri", "modality": "image", "uri": url}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "blob", "modality": "image", "mime_type": kind, "content": data}:
            return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
    return part


def _served(attributes: dict[str, Json], finish: str, span: Signal) -> Served:
    prompt, completion = (
        as_number(attributes.get(f"gen_ai.usage.{new}", attributes.get(f"gen_ai.usage.{old}")))
        for new, old in (("input_tokens", "prompt_tokens"), ("output_tokens", "completion_tokens"))
    )
    return Served(
        as_name(attributes.get("gen_ai.response.model")),
        _FINISH.get(
            finish, finish if finish in ("length", "tool_calls", "content_filter") else "stop"
        ),
        None if prompt is None else Usage(count(prompt), count(completion)),
        max(0.0, span.end_s - span.start_s),
    )


def _decoded(value: Json) -> Json:
    """Attributes hold structures as JSON text, and text that only looks like JSON too."""
    with contextlib.suppress(InputError):
        return unpacked(value)
    return value
