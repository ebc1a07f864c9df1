"""Between messages and token ids, through a model's chat template."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any
from uuid import uuid4

from msgspec.structs import replace

from manyturn.core.calls import Options
from manyturn.core.errors import InputError, describe
from manyturn.core.messages import Json, Message
from manyturn.models.calling.markup import MARKERS, Tools
from manyturn.models.calling.replies import as_written, defused, offered, short_id, spelled_out
from manyturn.models.calling.text_form import in_text_form, joined
from manyturn.models.local.text import THINK_TAGS
from manyturn.models.local.tool_support import ToolSupport, probe

# Put inside text that spells a special token; the prompt is tokenised on either side of it.
_SEAM = uuid4().hex


class Chat:
    """A tokenizer and its template."""

    def __init__(self, tokenizer: Any, end_ids: Iterable[int | None] = ()) -> None:
        self._tokenizer = tokenizer
        self._special = {
            index: token.content
            for index, token in tokenizer.added_tokens_decoder.items()
            if token.special and token.content not in THINK_TAGS
        }
        self._hidden = {index for index, text in self._special.items() if text not in MARKERS}
        self._special_start = _start_of(self._special.values())
        self._hidden_start = _start_of(self._special[index] for index in self._hidden)
        self.end_ids = {*end_ids, tokenizer.eos_token_id, self._turn_end()} - {None}

    @cached_property
    def tool_support(self) -> ToolSupport:
        def render(conversation: Json, tools: Tools) -> str:
            with suppress(InputError):
                return self._render(conversation, tools, opening=True)
            return ""

        return probe(render)

    def prompt(self, messages: Sequence[Message], options: Options) -> tuple[list[int], bool]:
        """The ids to continue, and whether the template has opened a think block."""
        tools = offered(options)
        has_tools = bool(tools) or any(message.tool_calls for message in messages)
        if has_tools:
            messages, tools = self._with_tools(messages, tools)
        conversation = [self._entry(message, has_tools) for message in messages]
        text = self._render(conversation, self._as_text(tools), opening=True)
        thinking = text.rstrip().endswith(THINK_TAGS[0])
        if thinking and options.prefill:  # It starts the answer, not the reasoning.
            text, thinking = f"{text.rstrip()}\n\n{THINK_TAGS[1]}\n\n", False
        return self._encode(text + self._own_text(options.prefill or "", has_tools)), thinking

    def decode(self, ids: Sequence[int]) -> str:
        """The text of these ids, without special tokens."""
        return self._decode([index for index in ids if index not in self._special])

    def decode_with_markers(self, ids: Sequence[int]) -> str:
        """As `decode`, but with the special tokens that mark tool calls."""
        return self._decode([index for index in ids if index not in self._hidden])

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _with_tools(
        self, messages: Sequence[Message], tools: Tools
    ) -> tuple[Sequence[Message], Tools]:
        """The messages and the tools that the template is to get."""
        support = self.tool_support
        if not support.native:
            plain = in_text_form(messages, tools)
            if tools and not support.takes_system:
                plain = (joined(replace(plain[0], role="user"), plain[1]), *plain[2:])
            return plain, ()

        def shown(message: Message) -> Message:
            if not message.tool_calls:
                return defused(message)
            # A template would write the call anew, perhaps in other tokens than were sampled.
            own = support.takes_written and as_written(message, tools)
            return spelled_out(message, tools) if own or not support.writes_calls else message

        return list(map(shown, messages)), tools

    def _entry(self, message: Message, has_tools: bool) -> Json:
        entry = self._as_text(_for_template(message))
        if has_tools and message.role == "assistant":
            entry["content"] = self._own_text(message.text, has_tools)
        return entry

    def _own_text(self, text: str, has_tools: bool) -> str:
        """The model's own words, in which the markers of calls are tokens again."""
        start = self._hidden_start if has_tools else self._special_start
        return start.sub(rf"\g<0>{_SEAM}", text)

    def _render(self, conversation: Json, tools: Json = None, *, opening: bool) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                conversation, tools=tools or None, add_generation_prompt=opening, tokenize=False
            )
        except Exception as error:
            raise InputError(
                f"The model's chat template refused the conversation ({describe(error)}). "
                "Change the messages, or use another model."
            ) from error
        return text

    def _encode(self, text: str) -> list[int]:
        # The template writes the start token, if the model has one.
        parts = self._tokenizer(text.split(_SEAM), add_special_tokens=False, verbose=False)
        return [index for part in parts["input_ids"] for index in part]

    def _as_text(self, value: Json) -> Json:
        if isinstance(value, str):
            return self._special_start.sub(rf"\g<0>{_SEAM}", value)
        if isinstance(value, dict):
            return {self._as_text(key): self._as_text(item) for key, item in value.items()}
        return list(map(self._as_text, value)) if isinstance(value, list | tuple) else value

    def _turn_end(self) -> int | None:
        """The special token after a reply; a fine-tuned model's settings often omit it."""
        exchange = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": _SEAM}]
        with suppress(InputError):
            after = self._encode(self._render(exchange, opening=False).partition(_SEAM)[2].strip())
            if after and after[0] in self._special:
                return after[0]
        return None


def _start_of(spellings: Iterable[str]) -> re.Pattern[str]:
    either = "|".join(map(re.escape, spellings)) or "(?!)"
    return re.compile(f"(?=(?:{either})).", re.DOTALL)


def _for_template(message: Message) -> dict[str, Json]:
    if isinstance(message.content, tuple):
        for part in message.content:
            if part["type"] != "text":
                raise InputError(
                    f"hf: models read text only, and a message has a part of type "
                    f"{part['type']!r}. Serve the model, and use openai:MODEL@URL."
                )
    data: dict[str, Json] = message.to_dict() | {"content": message.text}
    if message.reasoning:
        data["reasoning_content"] = message.reasoning
    if message.tool_call_id is not None:
        data["tool_call_id"] = _template_id(message.tool_call_id)
    for call, entry in zip(message.tool_calls, data.get("tool_calls") or (), strict=True):
        entry["id"] = _template_id(call.id)
        entry["function"] = {"name": call.name, "arguments": _mapping(call.arguments)}
    return data


def _template_id(call_id: str) -> str:
    return call_id if len(call_id) == len(short := short_id(call_id)) else short


def _mapping(arguments: str) -> dict[str, Json]:
    """Templates quote a string a second time, or crash on it."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(arguments.strip() or "{}"), dict):
            return value
    return {"broken_arguments": arguments}
