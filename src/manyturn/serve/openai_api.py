"""OpenAI's chat completions, from the server's side."""

import time
from collections.abc import Sequence
from secrets import token_hex

import msgspec
from msgspec import Struct

from manyturn.core.calls import Call, Options, Usage
from manyturn.core.messages import Json, Message
from manyturn.models.http.openai_wire import write_message
from manyturn.models.http.wire import BLOCKS_FIELD, given
from manyturn.serve.dialect import Chat, encode
from manyturn.serve.errors import RefusalError


class _Settings(Struct):
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: str | tuple[str, ...] | None = None
    seed: int | None = None
    tools: tuple[dict[str, Json], ...] | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None
    n: int | None = None
    stream: bool | None = None
    stream_options: dict[str, Json] | None = None


_KNOWN = {"model", "messages", *_Settings.__struct_fields__}


class OpenAIDialect:
    name = "openai"
    passed_headers: tuple[str, ...] = ()

    def read(self, fields: dict[str, Json]) -> Chat:
        asked = msgspec.convert(fields, _Settings)
        cap = asked.max_completion_tokens
        options = Options(
            temperature=asked.temperature,
            top_p=asked.top_p,
            max_tokens=asked.max_tokens if cap is None else cap,
            stop=(asked.stop,)
            if asked.stop and isinstance(asked.stop, str)
            else (*(asked.stop or ()),),
            seed=asked.seed,
            tools=asked.tools or (),
            logprobs=(asked.top_logprobs or 0) if asked.logprobs else None,
            extra={k: v for k, v in fields.items() if k not in _KNOWN and v is not None},
        )
        messages = tuple(map(Message.from_dict, fields["messages"]))
        originals = dict(zip(map(id, messages), fields["messages"], strict=True))
        return Chat(fields, messages, originals, options)

    def rewrite(self, chat: Chat, messages: Sequence[Message]) -> dict[str, Json]:
        sent = [chat.originals.get(id(message)) or write_message(message) for message in messages]
        return chat.fields | {"messages": sent}

    def body(self, chat: Chat, model: str, message: Message, call: Call) -> bytes:
        choice = {"index": 0, "message": message.to_dict()} | _ending(chat, message, call)
        rest = given(choices=[choice], usage=_usage(call.usage))
        return encode(_head("chat.completion", model) | rest)

    def events(self, chat: Chat, model: str) -> "OpenAIEvents":
        return OpenAIEvents(chat, model)

    def error(self, refusal: RefusalError) -> bytes:
        kind = "invalid_request_error" if refusal.status < 500 else "server_error"
        error = {"message": refusal.message, "type": kind, "param": None, "code": refusal.code}
        return encode({"error": error})

    def error_event(self, body: bytes) -> bytes:
        return b"data: %b\n\n" % body


class OpenAIEvents:
    def __init__(self, chat: Chat, model: str) -> None:
        self._chat = chat
        self._head = _head("chat.completion.chunk", model)
        self._opening = {"role": "assistant"}
        self._has_blocks = False

    def piece(self, delta: dict[str, Json]) -> bytes:
        if calls := delta.get("tool_calls"):
            delta = delta | {"tool_calls": [{"index": i} | call for i, call in enumerate(calls)]}
        self._has_blocks = self._has_blocks or BLOCKS_FIELD in delta
        delta, self._opening = self._opening | delta, {}
        return self._event(choices=[{"index": 0, "delta": delta, "finish_reason": None}])

    def end(self, message: Message, call: Call, answer: dict[str, Json]) -> bytes:
        # Signed thinking must come back with the next request, and no delta carries it.
        blocks = None if self._has_blocks else message.extra.get(BLOCKS_FIELD)
        last = {"index": 0, "delta": given(**{BLOCKS_FIELD: blocks})}
        last |= _ending(self._chat, message, call)
        if answer and self._chat.options.logprobs is not None:
            last["logprobs"] = answer["choices"][0].get("logprobs")
        events = self._event(choices=[last])
        if call.usage and (self._chat.fields.get("stream_options") or {}).get("include_usage"):
            events += self._event(choices=[], usage=_usage(call.usage))
        return events + b"data: [DONE]\n\n"

    def _event(self, **fields: Json) -> bytes:
        return b"data: %b\n\n" % encode(self._head | fields)


def _head(kind: str, model: str) -> dict[str, Json]:
    name = f"chatcmpl-{token_hex(12)}"
    return {"id": name, "object": kind, "created": int(time.time()), "model": model}


def _ending(chat: Chat, message: Message, call: Call) -> dict[str, Json]:
    finish = call.finish
    if finish in ("stop", "tool_calls"):
        finish = "tool_calls" if message.tool_calls else "stop"
    logprobs = None
    if chat.options.logprobs is not None and call.tokens and call.tokens.ids:
        # A call keeps ids and no spellings, so tokens are named as vLLM can name them.
        entries: list[Json] = [
            {"token": f"token_id:{token}", "logprob": logprob, "bytes": None, "top_logprobs": []}
            for token, logprob in zip(call.tokens.ids, call.tokens.logprobs, strict=False)
        ]
        logprobs = {"content": entries}
    return {"finish_reason": finish, "logprobs": logprobs}


def _usage(usage: Usage | None) -> dict[str, Json] | None:
    if usage is None:
        return None
    return given(
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        total_tokens=usage.prompt_tokens + usage.completion_tokens,
        prompt_tokens_details={"cached_tokens": usage.cached_tokens},
        completion_tokens_details={"reasoning_tokens": usage.reasoning_tokens},
        cost=usage.cost_usd,
    )
