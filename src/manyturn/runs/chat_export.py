"""Transcripts in the formats that fine-tuning tools read."""

import json
import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.media import kinds_in
from manyturn.core.messages import Json, Message, ToolCall
from manyturn.models.http.wire import arguments_object
from manyturn.runs.tidying import bare, tools_offered

log = logging.getLogger("manyturn")

TYPED_BYTES = 8 * 2**20
"""Hugging Face `datasets` takes the types of all columns from the first 10 MiB of a file."""

_TOOL_LISTS_SHOWN = 20
_SPEAKERS = {"user": "human", "assistant": "gpt", "tool": "observation", "developer": "system"}


def chat_lines(episodes: Iterable[Episode], format: str) -> Iterator[str]:
    """One line a conversation, in ASCII. Errors, forks and those with no reply stay out."""
    left_out = stripped = 0

    def records(write: Callable[[Episode], dict[str, Json]]) -> Iterator[dict[str, Json]]:
        nonlocal left_out, stripped
        for episode in episodes:
            if episode.status == "error" or episode.branch or not episode.turns:
                left_out += 1
            else:
                stripped += format != "openai" and bool(kinds_in(episode.messages))
                yield write(episode)

    yield from _kinds_first(records(_openai if format == "openai" else _sharegpt))
    if stripped:
        log.warning(
            f"The format {format} holds only text, so {stripped:,} episodes lost images or audio. "
            "The format openai keeps them."
        )
    if left_out:
        log.warning(f"Episodes left out as errors, forks, or without a reply: {left_out:,}.")


def _said(episode: Episode) -> Iterator[tuple[Message, Message]]:
    """Each message as it is to be written, and as it was. Empty system prompts say nothing."""
    pairs = ((bare(message), message) for message in episode.messages)
    return (pair for pair in pairs if pair[0].content or pair[0].role != "system")


def _weight(message: Message) -> dict[str, int]:
    return {"weight": 0} if message.role == "assistant" and message.extra.get("weight") == 0 else {}


def _openai(episode: Episode) -> dict[str, Json]:
    messages = [
        message.to_dict()
        | ({"reasoning_content": original.reasoning} if original.reasoning else {})
        | ({"name": name} if isinstance(name := original.extra.get("name"), str) else {})
        | _weight(original)
        for message, original in _said(episode)
    ]
    return {"messages": messages} | ({"tools": tools} if (tools := tools_offered(episode)) else {})


def _sharegpt(episode: Episode) -> dict[str, Json]:
    """It has no ids, so results follow in the order of their calls; and it holds only text."""
    turns: list[dict[str, Json]] = []
    said = list(_said(episode))
    for at in range(len(said)):
        message, original = said[at]
        if message.text or not message.tool_calls:
            speaker = _SPEAKERS.get(message.role, message.role)
            turns.append({"from": speaker, "value": message.text} | _weight(original))
        if message.tool_calls:
            calls = [{"name": c.name, "arguments": _arguments(c)} for c in message.tool_calls]
            value = json.dumps(calls if calls[1:] else calls[0], ensure_ascii=False)
            turns.append({"from": "function_call", "value": value} | _weight(original))
            order = {call.id: number for number, call in enumerate(message.tool_calls)}
            results = list(takewhile(lambda pair: pair[0].role == "tool", said[at + 1 :]))
            results.sort(key=lambda pair: order.get(pair[0].tool_call_id or "", 0))
            said[at + 1 : at + 1 + len(results)] = results
    tools = [tool.get("function", tool) for tool in tools_offered(episode)]
    return {"conversations": turns, "tools": json.dumps(tools, ensure_ascii=False)}


def _arguments(call: ToolCall) -> Json:
    arguments, valid = arguments_object(call)
    return arguments if valid else call.arguments


def _kinds_first(records: Iterable[dict[str, Json]]) -> Iterator[str]:
    """Lines in their order, but that a late one with a field not seen before goes to the top."""
    seen: set[str] = set()
    tool_lists: set[str] = set()
    size = 0
    with tempfile.TemporaryFile("w+", encoding="ascii", newline="") as rest:
        for record in records:
            line = json.dumps(record, separators=(",", ":")) + "\n"
            known = len(seen) + len(tool_lists)
            seen.update(_shape(record, ""))
            if len(tool_lists) < _TOOL_LISTS_SHOWN and isinstance(record.get("tools"), list):
                tool_lists.add(digest(record["tools"]))
            size += len(line)
            if size > TYPED_BYTES and len(seen) + len(tool_lists) > known:
                yield line
            else:
                rest.write(line)
        if not size:
            raise InputError(
                "The run has no conversation to export. Finish it first or, if it holds pairs, "
                "use --format preference."
            )
        rest.seek(0)
        yield from rest


def _shape(value: Json, path: str) -> Iterator[str]:
    yield f"{path}:{type(value).__name__}"
    if isinstance(value, dict) and not path.endswith(".parameters"):
        for key, item in value.items():
            yield from _shape(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _shape(item, path)
