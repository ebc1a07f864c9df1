"""One request, from its prompt to its last token."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from manyturn.core.calls import Options, Tokens, Usage
from manyturn.core.errors import ContextOverflowError, InputError, ModelError
from manyturn.core.messages import Json, Message
from manyturn.models.calling.replies import CallReader
from manyturn.models.local.chat import Chat
from manyturn.models.local.patches import token_ids
from manyturn.models.local.sampling import Distribution, Logits
from manyturn.models.local.text import THINK_TAGS, ReplyText

DEFAULT_MAX_TOKENS = 1000


@dataclass(frozen=True, slots=True)
class Outcome:
    """A finished reply."""

    message: Message
    finish: str
    usage: Usage
    tokens: Tokens | None


Event: TypeAlias = dict[str, Json] | Outcome | Exception


@dataclass(eq=False)
class Request:
    """What a caller and the worker share. `send` gets deltas, then an outcome or an error."""

    messages: Sequence[Message]
    options: Options
    send: Callable[[Event], None]
    over: bool = False
    """Set by the worker when it has answered, and by the caller to cancel."""

    def end(self, event: Outcome | Exception) -> None:
        """Give the last event, unless nobody waits for it."""
        if not self.over:
            self.over = True
            self.send(event)


class Generation:
    """A reply under way. An engine feeds it the logits that follow `ids`, until it is over."""

    def __init__(self, request: Request, chat: Chat, window: int, vocabulary: int) -> None:
        options = request.options
        self._temperature = 1.0 if options.temperature is None else options.temperature
        self._top_p = 1.0 if options.top_p is None else options.top_p
        max_tokens = DEFAULT_MAX_TOKENS if options.max_tokens is None else options.max_tokens
        if not (0 <= self._temperature < math.inf and 0 <= self._top_p <= 1 and max_tokens >= 1):
            raise InputError(
                f"Cannot sample with temperature={self._temperature}, top_p={self._top_p} and "
                f"max_tokens={max_tokens}. They must be at least 0, from 0 to 1, and at least 1."
            )
        self.ids, thinking = chat.prompt(request.messages, options)
        if len(self.ids) >= window:
            raise ContextOverflowError(
                f"A prompt of {len(self.ids):,} tokens leaves no room for a reply in the model's "
                f"window of {window:,}. Shorten the conversation."
            )
        if not self.ids or max(self.ids) >= vocabulary:
            raise InputError(
                "The prompt is empty, or has a token that the model lacks. "
                "Check that the tokenizer and its template belong to the model."
            )
        self.request = request
        self.prompt_tokens = len(self.ids)
        self.cached_tokens = 0
        self.max_length = min(window, len(self.ids) + max_tokens)
        self._end_ids = chat.end_ids
        # As many bits as cross HTTP, so that a served model samples as it does in process.
        self._rng = np.random.default_rng(None if options.seed is None else options.seed % 2**31)
        self._scores: list[tuple[float, float]] = []
        opening = THINK_TAGS[0] * thinking + (options.prefill or "")
        context = token_ids(self.ids) if options.prefill else ()
        calls = CallReader.of(request.messages, options)
        decode = chat.decode_with_markers if calls else chat.decode
        self._text = ReplyText(decode, options.stop, opening, context, calls)

    def advance(self, logits: Logits) -> None:
        """Choose the next token. A failure ends this request alone."""
        try:
            self._advance(logits)
        except Exception as error:
            self.request.end(error)

    def _advance(self, logits: Logits) -> None:
        if not np.isfinite(logits.max()):
            raise ModelError("The model gave logits that are not numbers. Try dtype=float32.")
        options, distribution = self.request.options, Distribution(logits)
        token = self._choose(distribution)
        self.ids.append(token)
        if options.logprobs is not None:
            self._scores.append(distribution.logprob_and_entropy(token))
        if token not in self._end_ids:
            self._text.add(token)
        stopped = token in self._end_ids or self._text.stopped
        last = stopped or len(self.ids) >= self.max_length
        if options.on_piece and (delta := self._text.delta(last=last)):
            self.request.send(delta)
        if last:
            self.request.end(self._outcome(stopped))

    def _choose(self, distribution: Distribution) -> int:
        return distribution.sample(self._temperature, self._top_p, self._rng)

    def _outcome(self, stopped: bool) -> Outcome:
        prompt, reply = self.ids[: self.prompt_tokens], self.ids[self.prompt_tokens :]
        tokens = None
        if self._scores:
            logprobs, entropy = zip(*self._scores, strict=True)
            tokens = Tokens(token_ids(prompt), tuple(reply), logprobs, entropy)
        usage = Usage(len(prompt), len(reply), self.cached_tokens)
        message = self._text.message()
        finish = ("tool_calls" if message.tool_calls else "stop") if stopped else "length"
        return Outcome(message, finish, usage, tokens)
