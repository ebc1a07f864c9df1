"""OpenAI's chat completions, as the many servers that speak it really do."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from manyturn.core.calls import Options, Tokens, Usage
from manyturn.core.errors import FatalError
from manyturn.core.media import Part, in_openai_form, kind_of, media_of, parts_of
from manyturn.core.messages import WRITTEN_FIELD, Json, Message
from manyturn.models.http.wire import (
    BLOCKS_FIELD,
    Parsed,
    UnfinishedError,
    arguments_object,
    count,
    given,
)

_PLACEHOLDER_LOGPROB = -9999.0
_WHOLE_VALUES = ("role", "id", "type", "name", "format", "thought_signature")


@dataclass(frozen=True, slots=True)
class OpenAIWire:
    """`extensions` allows the request fields that vLLM and llama.cpp add to the format."""

    extensions: bool
    name = "openai"

    def request(self, messages: Sequence[Message], options: Options) -> dict[str, Json]:
        body = given(
            messages=list(map(write_message, _with_media_after_results(messages))),
            temperature=options.temperature,
            top_p=options.top_p,
            max_tokens=options.max_tokens,  # Ollama ignores the newer name, leaving no cap.
            stop=options.stop,
            seed=None if options.seed is None else options.seed % 2**31,
            tools=options.tools,
        )
        if options.logprobs is not None:
            body |= given(
                logprobs=True,
                top_logprobs=options.logprobs or None,
                return_token_ids=self.extensions or None,
            )
        if options.prefill:
            if not self.extensions:
                raise FatalError(
                    "This run needs the model to continue a started reply (prefill), which this "
                    "provider cannot be relied on to do. Use hf:, or a vLLM or llama.cpp server."
                )
            body["messages"].append({"role": "assistant", "content": options.prefill})
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        if options.on_piece:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return body

    def fields(self, extra: dict[str, Json]) -> dict[str, Json]:
        return extra

    def parse(self, body: dict[str, Json]) -> Parsed:
        if not body["choices"]:
            raise UnfinishedError("the answer holds no reply")
        choice = body["choices"][0]
        finish = str(choice.get("finish_reason") or "stop")
        if finish in ("error", "abort") or choice.get("error"):
            raise UnfinishedError(
                f"the server gave up on the reply: {choice.get('error') or finish}"
            )
        fields = {key: value for key, value in choice["message"].items() if value not in (None, [])}
        for call in fields.get("tool_calls", ()):
            call.pop("index", None)
        message = Message.from_dict(fields | {"role": "assistant"})
        if not (choice.get("finish_reason") or message.content or message.tool_calls):
            raise UnfinishedError("the reply has no text, and no reason for ending")
        if message.tool_calls and finish == "stop":
            finish = "tool_calls"
        return Parsed(message, finish, _usage(body), _tokens(body, choice))

    def stream(self) -> "OpenAIStream":
        return OpenAIStream()


class OpenAIStream:
    """Joins the chunks of the first choice."""

    def __init__(self) -> None:
        self.finished = False
        self._top: dict[str, Json] = {}
        self._choice: dict[str, Json] = {}
        self._calls: list[dict[str, Json]] = []
        self._open_calls: dict[Json, dict[str, Json]] = {}
        self._latest_call: Json = None
        self._text: list[str] = []

    def add_text(self, data: bytes) -> dict[str, Json] | None:
        if not self._choice:  # The first chunk has fields for the whole answer.
            return None
        try:
            text = _decode_text_chunk(data).choices[0].delta.content
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
        self._text.append(text)
        return {"content": text}

    def add(self, event: dict[str, Json]) -> dict[str, Json] | None:
        self._join_text()
        self._top |= given(**event)
        choice = next((each for each in event.get("choices") or () if not each.get("index")), None)
        if choice is None:
            return None
        delta: dict[str, Json] = choice.get("delta") or {}
        for piece in delta.get("tool_calls") or ():
            _merge(self._call_of(piece), piece)
        said = {key: value for key, value in delta.items() if key != "tool_calls"}
        if isinstance(parts := said.get("content"), list):  # Thinking may come as a part.
            said["content"] = "".join(part.get("text", "") for part in parts)
        kept = {key: choice.get(key) for key in ("logprobs", "token_ids", "error")}
        _merge(self._choice, {"message": said, **kept})
        if choice.get("finish_reason"):
            self.finished, self._choice["finish_reason"] = True, choice["finish_reason"]
        return delta or None

    def body(self) -> dict[str, Json]:
        if not self._choice:
            return {"choices": []}
        self._join_text()
        self._choice["message"]["tool_calls"] = list(self._calls)
        return self._top | {"choices": [self._choice]}

    def _join_text(self) -> None:
        if self._text:
            _merge(self._choice["message"], {"content": "".join(self._text)})
            self._text.clear()

    def _call_of(self, piece: dict[str, Json]) -> dict[str, Json]:
        """Pieces go by index. Gemini gives none, so there a new id opens a new call."""
        index = piece.get("index")
        self._latest_call = (piece.get("id") or self._latest_call) if index is None else index
        call, given_id = self._open_calls.get(self._latest_call), piece.get("id")
        # Some gateways give every call the index 0.
        is_named = given_id and (piece.get("function") or {}).get("name")
        if call is None or (is_named and call.get("id") not in (None, "", given_id)):
            self._calls.append(call := {})
            self._open_calls[self._latest_call] = call
        return call


class _TextDelta(Struct, forbid_unknown_fields=True):
    content: str


class _TextChoice(Struct):
    delta: _TextDelta
    index: Literal[0] = 0
    finish_reason: None = None
    logprobs: None = None
    token_ids: None = None
    error: None = None


class _TextChunk(Struct):
    """A chunk that carries nothing but more text, as nearly all do."""

    choices: tuple[_TextChoice]
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    usage: None = None
    error: None = None


_decode_text_chunk = msgspec.json.Decoder(_TextChunk).decode


def _merge(whole: dict[str, Json], piece: dict[str, Json]) -> None:
    """Add a piece to the whole, sharing nothing mutable, since the caller gets the piece too."""
    for key, value in piece.items():
        if isinstance(value, dict):
            _merge(whole.setdefault(key, {}), value)
        elif isinstance(value, list):
            for item in value:
                _append(whole.setdefault(key, []), item)
        elif isinstance(value, str) and key not in _WHOLE_VALUES:
            whole[key] = whole.get(key, "") + value
        elif value is not None and (value != "" or key not in whole):
            whole[key] = value


def _append(items: list[Json], item: Json) -> None:
    """An item with the index and type of the last one continues it (`reasoning_details`)."""
    if not (isinstance(item, dict) and "index" in item):
        items.append(item)
        return
    last = items[-1] if items else {}
    if any(last.get(key) != item.get(key) for key in ("index", "type")) or "data" in item:
        items.append({})
    _merge(items[-1], item)


def _with_media_after_results(messages: Sequence[Message]) -> Iterator[Message]:
    """A tool message may hold only text, so its images follow the results as the user's."""
    moved: list[Part] = []
    for message in messages:
        if message.role == "tool" and (media := media_of(message)):
            moved += {"type": "text", "text": f"From the call {message.tool_call_id}:"}, *media
            rest = tuple(part for part in parts_of(message) if not kind_of(part))
            message = replace(message, content=rest or "The result follows.")
        elif moved and message.role != "tool":
            if message.role == "user":  # Some templates refuse two of the user's in a row.
                message = replace(message, content=(*moved, *parts_of(message)))
            else:
                yield Message("user", tuple(moved))
            moved = []
        yield message
    if moved:
        yield Message("user", tuple(moved))


def write_message(message: Message) -> dict[str, Json]:
    """A message in a form that every server takes."""
    role, content = message.role, message.content
    more = message.tool_calls or message.reasoning or message.extra
    if type(content) is str and role != "developer" and not more and message.tool_call_id is None:
        return {"role": role, "content": content}  # As most are, and each is sent at every turn.
    data = message.to_dict()
    if isinstance(content, tuple):
        data["content"] = list(map(in_openai_form, content))
    data.pop(BLOCKS_FIELD, None)
    data.pop(WRITTEN_FIELD, None)
    if message.role == "developer":
        data["role"] = "system"
    if not message.content and not message.tool_calls:
        data["content"] = ""
    for call, sent in zip(message.tool_calls, data.get("tool_calls", ()), strict=True):
        arguments, valid = arguments_object(call)
        if not valid and "function" in sent:
            sent["function"]["arguments"] = msgspec.json.encode(arguments).decode()
    return data


def _usage(body: dict[str, Json]) -> Usage | None:
    usage = body.get("usage")
    if not isinstance(usage, dict) or usage.get("prompt_tokens") is None:
        return None
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    cost = usage.get("cost")
    prompt, completion = count(usage["prompt_tokens"]), count(usage.get("completion_tokens"))
    # Some servers count thinking in the total alone, and it is paid for as output.
    hidden = max(0, count(usage.get("total_tokens")) - prompt - completion)
    return Usage(
        prompt,
        completion + hidden,
        count(cached or (body.get("timings") or {}).get("cache_n")),
        count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens")) or hidden,
        float(cost) if isinstance(cost, int | float) and math.isfinite(cost) else None,
    )


def _tokens(body: dict[str, Json], choice: dict[str, Json]) -> Tokens | None:
    entries = (choice.get("logprobs") or {}).get("content") or ()
    if not entries and not choice.get("token_ids"):
        return None
    tops = [[_logprob(each) for each in entry.get("top_logprobs") or ()] for entry in entries]
    return Tokens(
        tuple(map(int, body.get("prompt_token_ids") or ())),
        tuple(map(int, choice.get("token_ids") or ())),
        tuple(map(_logprob, entries)),
        tuple(0.0 - sum(math.exp(x) * x for x in top) for top in tops) if any(tops) else (),
    )


def _logprob(entry: dict[str, Json]) -> float:
    """Finite, so that it can be stored: servers write an impossible token as null or -inf."""
    value = entry.get("logprob")
    if value is not None and value > _PLACEHOLDER_LOGPROB:
        return min(0.0, float(value))
    return _PLACEHOLDER_LOGPROB
