"""Learning which parts of a request a server refuses, and doing without them."""

import logging
import re
from collections.abc import Collection

from manyturn.core.errors import FatalError
from manyturn.core.messages import Json
from manyturn.models.http.cache_marks import with_cache_marks
from manyturn.models.http.wire import EMPTY_TEXT

_UNSUPPORTED = re.compile(
    r"unsupported|not (be )?(support|permitted|allowed|enabled|available)|n't support|deprecated"
    r"|unknown (name|param|field|arg|key)|unrecogni[sz]ed|unexpected (field|key|param)"
    r"|extra (input|field)|additional propert|cannot both|may only be set",
    re.IGNORECASE,
)
_HARMLESS = ("seed", "stream_options", "return_token_ids")
_MEANINGFUL = ("top_p", "temperature", "stop", "top_logprobs", "logprobs")
_PREFILL = ("continue_final_message", "add_generation_prompt", "prefill")
_MESSAGE_CORE = ("role", "content", "tool_calls", "tool_call_id")
_EMPTY = re.compile(r"empty|must have (either )?(a )?(content|text)|content or tool", re.IGNORECASE)
_VOID_THINKING = re.compile(r"(?=.*thinking)(?=.*(signature|bound|binding|modified))", re.DOTALL)


class Refusals:
    """What one server has refused so far. Every request carries the `spec_fields`."""

    def __init__(
        self, model: str, spec_fields: Collection[str], *, cache_marks: bool = False
    ) -> None:
        self._model = model
        self._spec_fields = spec_fields
        self._fields: set[str] = set()
        self._message_fields: set[str] = set()
        self._needs_text = False
        self._voids_thinking = False
        self._takes_cache_marks = cache_marks

    def avoid(self, body: dict[str, Json], *, may_mark: bool = True) -> dict[str, Json]:
        """The request without what is known to be refused, and with cache marks if they are not."""
        if self._fields:
            if "max_tokens" in self._fields and "max_tokens" in body:
                body = {"max_completion_tokens": body["max_tokens"]} | body
            body = _without(body, self._fields)
        messages = body["messages"]
        if self._message_fields:
            messages = [_without(message, self._message_fields) for message in messages]
        if self._needs_text:
            messages = [m | {"content": EMPTY_TEXT} if _is_empty(m) else m for m in messages]
        if self._voids_thinking:
            messages = _without_finished_thinking(messages)
        body = body | {"messages": messages}
        return with_cache_marks(body) if self._takes_cache_marks and may_mark else body

    def learn(self, sent: dict[str, Json], reason: str, required: Collection[str]) -> None:
        """Note what of `sent` the server's `reason` objects to. `required` fields must stay."""
        if "cache_control" in reason:
            self._takes_cache_marks = False
        if _UNSUPPORTED.search(reason):
            self._learn_field(sent, reason, required)
        if _EMPTY.search(reason) and any(map(_is_empty, sent["messages"])):
            self._needs_text = True
        if _VOID_THINKING.match(reason):
            self._voids_thinking = True

    def _learn_field(self, sent: dict[str, Json], reason: str, required: Collection[str]) -> None:
        named = set(re.findall(r"\w+", _UNSUPPORTED.sub(" ", reason)))
        droppable = ("max_tokens", *_HARMLESS, *_MEANINGFUL)
        fields = [name for name in droppable if name in named and name in sent.keys() - required]
        returned = {key for message in sent["messages"] for key in message} - {*_MESSAGE_CORE}
        said = " ".join(reason.split())[:300]
        if named.intersection(_PREFILL) and sent["messages"][-1]["role"] == "assistant":
            raise FatalError(
                f"This run needs {self._model} to continue a started reply (prefill), and its "
                f"server refuses ({said}). Use hf:, vLLM, llama.cpp or a model that can."
            )
        if named & returned and ("messages" in named or not fields):
            self._message_fields |= named & returned
        elif fields:
            self._drop(fields[0], sent[fields[0]])
        elif own := sorted(named.intersection(self._spec_fields)):
            raise FatalError(
                f"The server of {self._model} refuses {own[0]} ({said}). Take it out of extra."
            )

    def _drop(self, name: str, value: Json) -> None:
        if name in _MEANINGFUL and name not in self._fields:
            logging.getLogger("manyturn").warning(
                "%s does not take %s=%r, so it is left out and results may differ.",
                self._model,
                name,
                value,
            )
        self._fields |= {name, "top_logprobs"} if name == "logprobs" else {name}


def _without(data: dict[str, Json], keys: Collection[str]) -> dict[str, Json]:
    return {key: value for key, value in data.items() if key not in keys}


def _is_empty(message: dict[str, Json]) -> bool:
    content = message["content"]
    return isinstance(content, str) and not content.strip() and "tool_calls" not in message


def _without_finished_thinking(turns: list[dict[str, Json]]) -> list[dict[str, Json]]:
    """Editing a history voids the signed thinking after the edit; an open tool loop keeps its."""
    kept, finished = [], False
    for turn in reversed(turns):
        blocks = turn["content"] if isinstance(turn["content"], list) else []
        if turn["role"] == "user":
            finished = finished or all(block["type"] != "tool_result" for block in blocks)
        elif finished and blocks:
            turn = turn | {"content": [b for b in blocks if not b["type"].endswith("thinking")]}
        kept.append(turn)
    return kept[::-1]
