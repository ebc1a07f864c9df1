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
from manyturn.core.media import kind_of
from manyturn.core.messages import Json, Message
from manyturn.models.calling.markup import MARKERS, Tools
from manyturn.models.calling.replies import as_written, defused, offered, short_id, spelled_out
from manyturn.models.calling.text_form import in_text_form, joined
from manyturn.models.local.prefixes import shared_length
from manyturn.models.local.text import THINK_TAGS
from manyturn.models.local.tool_support import ToolSupport, probe

# Put inside text that spells a special token; the prompt is tokenised on either side of it.
_SEAM = uuid4().hex
_BLANK = uuid4().hex
_ASKED = Message("user", "Hi")
_LEAD_CHARS = 32
_REMEDIES: dict[str | None, str] = {
    "image": "Use a model of the Idefics3 (SmolVLM) or LLaVA kind, or serve another "
    "vision-language model and use openai:MODEL@URL.",
    "audio": "Add --context transcribe, or use a served model that takes audio.",
}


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
        text, has_tools = self._text(messages, offered(options), opening=True)
        thinking = text.rstrip().endswith(THINK_TAGS[0])
        if thinking and options.prefill:  # It starts the answer, not the reasoning.
            text, thinking = f"{text.rstrip()}\n\n{THINK_TAGS[1]}\n\n", False
        return self._encode(text + self._own_text(options.prefill or "", has_tools)), thinking

    def reply(self, reply: Message, options: Options, *, finished: bool = True) -> list[int]:
        """The ids that a model would sample after a prompt to say this, and to end its turn."""
        tools = offered(options)
        opening, _ = self._text([_ASKED], tools, opening=True)
        written = self._written(reply, tools, opening)
        if not finished and reply.reasoning and not (reply.text or reply.tool_calls):
            written = written.rpartition(THINK_TAGS[1])[0].rstrip() or written
        # Some tokenizers write a word differently at the start of a text.
        lead = opening[-_LEAD_CHARS:]
        before, both = self._encode(lead), self._encode(lead + written)
        ids = both[len(before) :] if both[: len(before)] == before else self._encode(written)
        # Text cannot spell a special token, so the first end is the template's own.
        end = next((at for at, index in enumerate(ids) if index in self.end_ids), None)
        if end is not None:
            return ids[: end + finished]
        closing = self._turn_end("tool" if reply.tool_calls else "user")
        closing = self._tokenizer.eos_token_id if closing is None else closing
        return [*ids, closing] if finished and closing is not None else ids

    def shares_tokens_with(self, other: "Chat") -> bool:
        return bool(self._tokenizer.get_vocab() == other._tokenizer.get_vocab())

    def _text(
        self, messages: Sequence[Message], tools: Tools, *, opening: bool
    ) -> tuple[str, bool]:
        """The conversation as the template writes it, and whether tools play a part."""
        has_tools = bool(tools) or any(message.tool_calls for message in messages)
        if has_tools:
            messages, tools = self._with_tools(messages, tools)
        conversation = [self._entry(message, has_tools) for message in messages]
        return self._render(conversation, self._as_text(tools), opening=opening), has_tools

    def _written(self, reply: Message, tools: Tools, opening: str) -> str:
        """What follows the opening of a turn, with reasoning even if the template drops it."""

        def closed(message: Message) -> str:
            return self._text([_ASKED, message], tools, opening=False)[0]

        whole = closed(reply)
        bare = closed(without_reasoning(reply)) if reply.reasoning else whole
        if whole.startswith(opening) and (whole != bare or not reply.reasoning):
            return whole[len(opening) :]
        header = closed(Message("assistant", _BLANK)).partition(_BLANK)[0]
        answer = bare[shared_length([*map(ord, header)], [*map(ord, bare)]) :]
        thought = f"{self._as_text(reply.reasoning or '')}\n{THINK_TAGS[1]}\n\n"
        if opening.rstrip().endswith(THINK_TAGS[0]):
            return thought + answer
        if reply.reasoning and not opening.rstrip().endswith(THINK_TAGS[1]):
            return f"{THINK_TAGS[0]}\n{thought}{answer}"
        return answer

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

    def _turn_end(self, next_role: str = "user") -> int | None:
        """The special token after a reply; a fine-tuned model's settings often omit it.

        Some templates end a turn only with the marker of the next role.
        """
        exchange = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": _SEAM}]
        with suppress(InputError):
            for conversation in (exchange, [*exchange, {"role": next_role, "content": "Hi"}]):
                if after := self._render(conversation, opening=False).partition(_SEAM)[2].strip():
                    return next((i for i in self._encode(after)[:1] if i in self._special), None)
        return None


def without_reasoning(message: Message) -> Message:
    extra = {key: value for key, value in message.extra.items() if key != "reasoning_content"}
    return replace(message, reasoning=None, extra=extra) if message.reasoning else message


def _start_of(spellings: Iterable[str]) -> re.Pattern[str]:
    either = "|".join(map(re.escape, spellings)) or "(?!)"
    return re.compile(f"(?=(?:{either})).", re.DOTALL)


def _for_template(message: Message) -> dict[str, Json]:
    if isinstance(message.content, tuple):
        for part in message.content:
            if part["type"] != "text":
                raise InputError(
                    f"This hf: model cannot read a part of type {part['type']!r}. "
                    + _REMEDIES.get(kind_of(part), "Serve the model, and use openai:MODEL@URL.")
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
