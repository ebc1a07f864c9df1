"""Between messages and token ids, through a model's chat template."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

from manyturn.core.calls import Options
from manyturn.core.errors import InputError, describe
from manyturn.core.messages import Json, Message
from manyturn.models.local.text import THINK_TAGS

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
        spellings = "|".join(map(re.escape, self._special.values())) or "(?!)"
        self._special_start = re.compile(f"(?=(?:{spellings})).", re.DOTALL)
        self.end_ids = {*end_ids, tokenizer.eos_token_id, self._turn_end()} - {None}

    def prompt(self, messages: Sequence[Message], options: Options) -> tuple[list[int], bool]:
        """The ids to continue, and whether the template has opened a think block."""
        conversation = self._as_text([_for_template(message) for message in messages])
        text = self._render(conversation, self._as_text(options.tools), opening=True)
        thinking = text.rstrip().endswith(THINK_TAGS[0])
        return self._encode(text + self._as_text(options.prefill or "")), thinking

    def decode(self, ids: Sequence[int]) -> str:
        """The text of these ids, without special tokens."""
        kept = [index for index in ids if index not in self._special]
        return str(self._tokenizer.decode(kept, clean_up_tokenization_spaces=False))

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
    for call, entry in zip(message.tool_calls, data.get("tool_calls") or (), strict=True):
        with suppress(ValueError, KeyError):  # Broken JSON stays the model's own text.
            entry["function"] = entry["function"] | {
                "arguments": json.loads(call.arguments or "{}")
            }
    return data
