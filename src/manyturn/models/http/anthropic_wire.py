"""Anthropic's Messages API, to and from OpenAI-style messages."""

import re
from collections.abc import Sequence
from itertools import takewhile

import msgspec

from manyturn.core.calls import Options, Usage
from manyturn.core.messages import SYSTEM_ROLES, Json, Message, ToolCall
from manyturn.models.http.wire import (
    BLOCKS_FIELD,
    EMPTY_TEXT,
    Parsed,
    UnfinishedError,
    UnsendableError,
    arguments_object,
    count,
    given,
)

DEFAULT_MAX_TOKENS = 4096

_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")
_FINISH = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_OPENAI_ONLY = {
    "frequency_penalty",
    "logit_bias",
    "modalities",
    "parallel_tool_calls",
    "prediction",
    "presence_penalty",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "reasoning_effort",
    "response_format",
    "return_token_ids",
    "safety_identifier",
    "store",
    "user",
    "verbosity",
}


class AnthropicWire:
    """It has no seed and no log-probabilities, so those options are left out."""

    name = "anthropic"

    def request(self, messages: Sequence[Message], options: Options) -> dict[str, Json]:
        system = list(takewhile(lambda each: each.role in SYSTEM_ROLES, messages))
        turns = _turns(messages[len(system) :])
        if prefill := (options.prefill or "").rstrip():  # Trailing white space is refused.
            turns.append({"role": "assistant", "content": [_text(prefill)]})
        # Thinking is paid from the same cap, which must exceed its budget.
        budget = count((options.extra.get("thinking") or {}).get("budget_tokens"))
        return given(
            system=[block for message in system for block in _parts(message)] or None,
            messages=turns,
            max_tokens=options.max_tokens or DEFAULT_MAX_TOKENS + budget,
            temperature=options.temperature,
            top_p=options.top_p,
            stop_sequences=options.stop,
            tools=tuple(map(_tool, options.tools)),
            stream=True if options.on_piece else None,
        )

    def fields(self, extra: dict[str, Json]) -> dict[str, Json]:
        fields = {name: value for name, value in extra.items() if name not in _OPENAI_ONLY}
        # Both formats have these two, and each takes other values.
        if fields.get("service_tier") not in ("auto", "standard_only"):
            fields.pop("service_tier", None)
        match fields.pop("metadata", None):
            case {"user_id": user}:
                fields["metadata"] = {"user_id": user}
        match extra.get("tool_choice"):
            case str(word):
                fields["tool_choice"] = {"type": _TOOL_CHOICES.get(word, word)}
            case {"type": "function", "function": {"name": name}}:
                fields["tool_choice"] = {"type": "tool", "name": name}
        choice = fields.get("tool_choice") or {"type": "auto"}
        if extra.get("parallel_tool_calls") is False and choice != {"type": "none"}:
            fields["tool_choice"] = choice | {"disable_parallel_tool_use": True}
        match extra.get("response_format"):
            case {"json_schema": {"schema": schema}}:
                wanted = {"format": {"type": "json_schema", "schema": schema}}
                fields["output_config"] = wanted | (extra.get("output_config") or {})
        return fields

    def parse(self, body: dict[str, Json]) -> Parsed:
        if not (body["content"] or body.get("stop_reason")):
            raise UnfinishedError("the reply has no text, and no reason for ending")
        finish = _FINISH.get(body.get("stop_reason") or "", "stop")
        return Parsed(read_blocks(body["content"]), finish, _usage(body.get("usage")))

    def stream(self) -> "AnthropicStream":
        return AnthropicStream()


class AnthropicStream:
    """Joins events into blocks, and retells them as OpenAI-style deltas."""

    def __init__(self) -> None:
        self.finished = False
        self._top: dict[str, Json] = {"usage": {}}
        self._blocks: dict[int, dict[str, Json]] = {}
        self._inputs: dict[int, str] = {}
        self._call_numbers: dict[int, int] = {}

    def add_text(self, data: bytes) -> None:
        return None

    def add(self, event: dict[str, Json]) -> dict[str, Json] | None:
        match event.get("type"):
            case "message_start":
                self._top["usage"] |= event["message"].get("usage") or {}
            case "content_block_start":
                return self._start(event["index"], event["content_block"])
            case "content_block_delta":
                return self._extend(event["index"], event["delta"])
            case "content_block_stop" if not self._inputs.get(event["index"]):
                whole = self._blocks[event["index"]].get("input") or {}
                return self._call_delta(event["index"], arguments=_json(whole))
            case "message_delta":
                self._top |= event["delta"]
                self._top["usage"] |= given(**event.get("usage") or {})
            case "message_stop":
                self.finished = True
        return None

    def body(self) -> dict[str, Json]:
        for index, text in self._inputs.items():
            if text:
                self._blocks[index]["input"] = arguments_object(ToolCall("", "", text))[0]
        return self._top | {"content": list(self._blocks.values())}

    def _start(self, index: int, block: dict[str, Json]) -> dict[str, Json] | None:
        self._blocks[index] = block
        if block["type"] != "tool_use":
            return {"content": block["text"]} if block.get("text") else None
        number = self._call_numbers[index] = len(self._call_numbers)
        return {"tool_calls": [{"index": number, **ToolCall(block["id"], block["name"]).to_dict()}]}

    def _extend(self, index: int, delta: dict[str, Json]) -> dict[str, Json] | None:
        block = self._blocks[index]
        match delta["type"].removesuffix("_delta"):
            case "text" | "thinking" | "signature" as key:
                block[key] = block.get(key, "") + delta[key]
                if key != "signature":
                    return {"content" if key == "text" else "reasoning": delta[key]}
            case "input_json":
                self._inputs[index] = self._inputs.get(index, "") + delta["partial_json"]
                return self._call_delta(index, arguments=delta["partial_json"])
            case "citations":
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        return None

    def _call_delta(self, index: int, arguments: str) -> dict[str, Json] | None:
        if index not in self._call_numbers:  # Text, or a tool that the server runs itself.
            return None
        piece = {"index": self._call_numbers[index], "function": {"arguments": arguments}}
        return {"tool_calls": [piece]}


def read_blocks(blocks: list[dict[str, Json]]) -> Message:
    """The assistant message that these blocks make up."""
    kinds = msgspec.convert([block["type"] for block in blocks], list[str])
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    thought = "".join(block["thinking"] for block in blocks if block["type"] == "thinking")
    calls = tuple(
        ToolCall(str(block["id"]), str(block["name"]), _json(block.get("input") or {}))
        for block in blocks
        if block["type"] == "tool_use"
    )
    is_plain = set(kinds) <= {"text", "tool_use"} and not any(b.get("citations") for b in blocks)
    extra = {} if is_plain else {BLOCKS_FIELD: blocks}
    return Message("assistant", text or None, calls, reasoning=thought or None, extra=extra)


def _turns(messages: Sequence[Message]) -> list[dict[str, Json]]:
    """Alternating turns, the user's first. A later system message speaks as the user."""
    turns: list[dict[str, Json]] = [{"role": "user", "content": []}]
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        if role != turns[-1]["role"]:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += write_blocks(message)
    for turn in turns:
        if all(block["type"].endswith("thinking") for block in turn["content"]):
            turn["content"].append(_text(EMPTY_TEXT))
    return turns


def write_blocks(message: Message) -> list[dict[str, Json]]:
    """The blocks that say what a message says."""
    if message.role == "tool":
        result = given(tool_use_id=_id(message.tool_call_id), content=_parts(message) or None)
        return [{"type": "tool_result", **result, **given(is_error=message.extra.get("is_error"))}]
    # Signatures vouch for the reply as it was made, so an edited one goes without them.
    if (kept := message.extra.get(BLOCKS_FIELD)) and _meaning(read_blocks(kept)) == _meaning(
        message
    ):
        return [block for block in kept if not _is_blank(block)]
    return _parts(message) + [
        {"type": "tool_use", "id": _id(c.id), "name": c.name, "input": arguments_object(c)[0]}
        for c in message.tool_calls
    ]


def _meaning(message: Message) -> Json:
    """A client may space the arguments of a call anew, or add fields of its own to it."""
    return message.text, [(c.id, c.name, arguments_object(c)[0]) for c in message.tool_calls]


def _parts(message: Message) -> list[dict[str, Json]]:
    parts = message.content if isinstance(message.content, tuple) else (_text(message.text),)
    return [_part(part) for part in parts if not _is_blank(part)]


def _part(part: dict[str, Json]) -> dict[str, Json]:
    if part["type"] == "input_audio":
        raise UnsendableError(
            "Anthropic's API takes no audio. Use a model that does, or send text."
        )
    if part["type"] != "image_url":
        return part
    url = part["image_url"] if isinstance(part["image_url"], str) else part["image_url"]["url"]
    if inline := _DATA_URL.match(url):
        source = {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
        return {"type": "image", "source": source}
    return {"type": "image", "source": {"type": "url", "url": url}}


def _tool(tool: dict[str, Json]) -> dict[str, Json]:
    if "function" not in tool:  # Already in Anthropic's form.
        return tool
    function = tool["function"]
    return given(
        name=function["name"],
        description=function.get("description"),
        input_schema=function.get("parameters") or {"type": "object", "properties": {}},
    )


def _usage(usage: dict[str, Json] | None) -> Usage | None:
    if not usage or usage.get("input_tokens") is None:
        return None
    cached = count(usage.get("cache_read_input_tokens"))
    prompt = count(usage["input_tokens"]) + cached + count(usage.get("cache_creation_input_tokens"))
    return Usage(prompt, count(usage.get("output_tokens")), cached)


def _is_blank(block: dict[str, Json]) -> bool:
    return block["type"] == "text" and not block["text"].strip()


def _text(text: str) -> dict[str, Json]:
    return {"type": "text", "text": text}


def _id(call_id: str | None) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id or "call")


def _json(value: Json) -> str:
    return msgspec.json.encode(value).decode()
