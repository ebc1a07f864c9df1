"""Anthropic's Messages API, from the server's side."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from secrets import token_hex

import msgspec
from msgspec import Struct

from manyturn.core.calls import Call, Options, Usage
from manyturn.core.messages import SYSTEM_ROLES, Json, Message
from manyturn.models.http.anthropic_requests import read_tool, read_turn
from manyturn.models.http.anthropic_wire import write_blocks
from manyturn.models.http.wire import BLOCKS_FIELD, EMPTY_TEXT
from manyturn.serve.dialect import Chat, encode
from manyturn.serve.errors import RefusalError

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}


class _Turn(Struct):
    role: str
    content: str | list[dict[str, Json]]


class _Settings(Struct):
    messages: list[_Turn]
    system: str | list[dict[str, Json]] | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop_sequences: tuple[str, ...] | None = None
    tools: tuple[dict[str, Json], ...] | None = None
    stream: bool | None = None


_KNOWN = {"model", *_Settings.__struct_fields__}


class AnthropicDialect:
    """A turn may make several messages. The original of each is that turn with its own blocks."""

    name = "anthropic"
    passed_headers: tuple[str, ...] = ("anthropic-beta", "anthropic-version")

    def read(self, fields: dict[str, Json]) -> Chat:
        asked = msgspec.convert(fields, _Settings)
        options = Options(
            temperature=asked.temperature,
            top_p=asked.top_p,
            max_tokens=asked.max_tokens,
            stop=asked.stop_sequences or (),
            tools=tuple(map(read_tool, asked.tools or ())),
            extra={k: v for k, v in fields.items() if k not in _KNOWN and v is not None},
        )
        system = [{"role": "system", "content": asked.system}] if asked.system else []
        pairs = [pair for turn in system + fields["messages"] for pair in read_turn(turn)]
        originals = {id(message): original for message, original in pairs}
        return Chat(fields, tuple(message for message, _ in pairs), originals, options)

    def rewrite(self, chat: Chat, messages: Sequence[Message]) -> dict[str, Json]:
        leading = len(list(takewhile(lambda each: each.role in SYSTEM_ROLES, messages)))
        turns: list[dict[str, Json]] = []
        for index, message in enumerate(messages):
            turn = chat.originals.get(id(message)) or _write_turn(message)
            if index < leading:
                turn = turn | {"role": "system"}
            if turns and turns[-1]["role"] == turn["role"]:
                turns[-1] = turns[-1] | turn | {"content": _blocks(turns[-1]) + _blocks(turn)}
            else:
                turns.append(turn)
        fields = {name: value for name, value in chat.fields.items() if name != "system"}
        if leading:
            fields["system"] = turns.pop(0)["content"]
        return fields | {"messages": turns}

    def body(self, chat: Chat, model: str, message: Message, call: Call) -> bytes:
        said = {"content": write_blocks(message), "usage": _usage(call.usage)}
        return encode(_head(model) | said | _ending(message, call))

    def events(self, chat: Chat, model: str) -> "AnthropicEvents":
        return AnthropicEvents(model)

    def error(self, refusal: RefusalError) -> bytes:
        usual = "invalid_request_error" if refusal.status < 500 else "api_error"
        error = {"type": _ERROR_TYPES.get(refusal.status, usual), "message": refusal.message}
        return encode({"type": "error", "error": error})

    def error_event(self, body: bytes) -> bytes:
        return b"event: error\ndata: %b\n\n" % body


class AnthropicEvents:
    """Blocks cannot interleave as deltas can, so tool calls are sent whole, at the end.

    Reasoning without its signature is left out: the client would send it back, and be refused.
    """

    def __init__(self, model: str) -> None:
        self._opening = _event("message_start", message=_head(model))
        self._index = 0
        self._in_text = False

    def piece(self, delta: dict[str, Json]) -> bytes:
        events, self._opening = self._opening, b""
        # A whole message with blocks of its own waits for the end, which keeps their order.
        if delta.get("content") and BLOCKS_FIELD not in delta:
            if not self._in_text:
                self._in_text, events = True, events + self._start({"type": "text", "text": ""})
            events += self._delta("text_delta", text=Message.from_dict({"role": ""} | delta).text)
        return events

    def end(self, message: Message, call: Call, answer: dict[str, Json]) -> bytes:
        blocks = write_blocks(message)
        events = [self._opening]
        if self._in_text:
            events.append(self._stop())
            blocks = [block for block in blocks if block["type"] != "text"]
        for block in blocks:
            events += [*self._whole(block), self._stop()]
        ending = {key: answer.get(key) or ours for key, ours in _ending(message, call).items()}
        last = _event(
            "message_delta", delta=ending, usage=answer.get("usage") or _usage(call.usage)
        )
        return b"".join([*events, last, _event("message_stop")])

    def _whole(self, block: dict[str, Json]) -> Iterator[bytes]:
        match block:
            case {"type": "text", "text": text}:
                yield self._start(block | {"text": ""})
                yield self._delta("text_delta", text=text)
            case {"type": "thinking", "thinking": thinking, "signature": signature}:
                yield self._start(block | {"thinking": "", "signature": ""})
                yield self._delta("thinking_delta", thinking=thinking)
                yield self._delta("signature_delta", signature=signature)
            case {"type": "tool_use" | "server_tool_use", "input": arguments}:
                yield self._start(block | {"input": {}})
                yield self._delta("input_json_delta", partial_json=encode(arguments).decode())
            case _:
                yield self._start(block)

    def _start(self, block: dict[str, Json]) -> bytes:
        return _event("content_block_start", index=self._index, content_block=block)

    def _delta(self, kind: str, **fields: Json) -> bytes:
        return _event("content_block_delta", index=self._index, delta={"type": kind, **fields})

    def _stop(self) -> bytes:
        self._index += 1
        return _event("content_block_stop", index=self._index - 1)


def _write_turn(message: Message) -> dict[str, Json]:
    role = "assistant" if message.role == "assistant" else "user"
    return {"role": role, "content": write_blocks(message) or EMPTY_TEXT}


def _blocks(turn: dict[str, Json]) -> list[dict[str, Json]]:
    content = turn["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _head(model: str) -> dict[str, Json]:
    head = {"id": f"msg_{token_hex(12)}", "type": "message", "role": "assistant", "model": model}
    return head | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": _usage(None)}


def _ending(message: Message, call: Call) -> dict[str, Json]:
    usual = "tool_use" if message.tool_calls else "end_turn"
    return {"stop_reason": _STOP_REASONS.get(call.finish, usual), "stop_sequence": None}


def _usage(usage: Usage | None) -> dict[str, Json]:
    usage = usage or Usage(0, 0)
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.completion_tokens,
    }


def _event(kind: str, **fields: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), encode({"type": kind, **fields}))
