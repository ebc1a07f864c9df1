"""An adapter on a server as a `Model`. Only ids cross the wire, so nothing is tokenised twice."""

import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from manyturn.core.calls import Options, Reply, Tokens, Usage
from manyturn.core.errors import ContextOverflowError, FatalError
from manyturn.core.messages import Json, Message
from manyturn.models.calling.replies import CallReader
from manyturn.models.http.failures import UpstreamError
from manyturn.models.http.wire import as_delta, given
from manyturn.models.local.chat import Chat
from manyturn.models.local.generation import DEFAULT_MAX_TOKENS
from manyturn.models.local.text import THINK_TAGS, ReplyText
from manyturn.training.scaling.server import Choice, Vllm

# vLLM fills what a request leaves out from the model's generation_config.json.
_NEUTRAL = {
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
_WINDOW = re.compile(r"context length is (?:only )?(\d+) tokens")


@dataclass(slots=True)
class ServerModel:
    server: Vllm
    adapter: str
    name: str
    chat: Chat
    window: int
    """The model's, until the server says that its own is smaller."""

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        started = time.perf_counter()
        prompt, thinking = self.chat.prompt(messages, options)
        choice = await self._complete(prompt, options)
        sampled, logprobs = self._checked(choice, prompt)
        calls = CallReader.of(messages, options)
        text = ReplyText(
            self.chat.decode_with_markers if calls else self.chat.decode,
            options.stop,
            THINK_TAGS[0] * thinking + (options.prefill or ""),
            prompt if options.prefill else (),
            calls,
        )
        ids, stopped = [], choice.finish_reason == "stop"
        for token in sampled:
            ids.append(token)
            if token not in self.chat.end_ids:
                text.add(token)
            if token in self.chat.end_ids or text.stopped:
                stopped = True
                break
        message, kept = text.message(), slice(len(ids))
        if options.on_piece:
            await options.on_piece(as_delta(message))
        entropy = _entropy(choice, options.logprobs or 0)
        tokens = Tokens(tuple(prompt), tuple(ids), tuple(logprobs[kept]), entropy[kept])
        return Reply.of_call(
            messages,
            options,
            message,
            model=self.name,
            finish=("tool_calls" if message.tool_calls else "stop") if stopped else "length",
            usage=Usage(len(prompt), len(ids)),
            latency_s=time.perf_counter() - started,
            tokens=None if options.logprobs is None else tokens,
        )

    async def _complete(self, prompt: list[int], options: Options) -> Choice:
        """vLLM refuses a reply that might overflow, where the local engine cuts it short."""
        while len(prompt) < (window := self.window):
            try:
                return await self.server.complete(self._request(prompt, options, window))
            except UpstreamError as error:
                said = _WINDOW.search(error.reason)
                if not said or int(said[1]) >= window:
                    raise
                self.window = int(said[1])
        raise ContextOverflowError(
            f"A prompt of {len(prompt):,} tokens leaves no room for a reply in the server's "
            f"window of {window:,}. Shorten the conversation."
        )

    def _request(self, prompt: list[int], options: Options, window: int) -> dict[str, Json]:
        return _NEUTRAL | given(
            model=self.adapter,
            prompt=prompt,
            max_tokens=min(options.max_tokens or DEFAULT_MAX_TOKENS, window - len(prompt)),
            temperature=options.temperature,
            top_p=options.top_p,
            seed=None if options.seed is None else options.seed % 2**31,
            stop=tuple(filter(None, options.stop)),
            stop_token_ids=sorted(self.chat.end_ids),
            logprobs=options.logprobs or 0,
            return_token_ids=True,
            return_tokens_as_token_ids=True,  # Alternatives are keyed by text, which may be alike.
        )

    def _checked(self, choice: Choice, prompt: list[int]) -> tuple[list[int], list[float]]:
        logprobs = choice.logprobs.token_logprobs if choice.logprobs else []
        if not choice.token_ids:
            fault = "returns no token ids"
        elif len(logprobs) != len(choice.token_ids):
            fault = "does not return a log-probability for each token"
        elif choice.prompt_token_ids not in (None, prompt):
            fault = "changed the ids of a prompt"
        else:
            return choice.token_ids, logprobs
        raise FatalError(
            f"The server at {self.server.url} {fault}, so its samples cannot be trained on. Use a "
            "vLLM that has return_token_ids, with nothing in between that rewrites requests, or "
            "take [server] out of the recipe."
        )


def _entropy(choice: Choice, alternatives: int) -> tuple[float, ...]:
    """The part of each token's entropy that its likeliest alternatives make up."""
    if not (alternatives and choice.logprobs):
        return ()
    tops = (sorted((top or {}).values())[-alternatives:] for top in choice.logprobs.top_logprobs)
    return tuple(0.0 - sum(math.exp(x) * x for x in top) for top in tops)
