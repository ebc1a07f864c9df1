"""The one `Model` behind every built-in strategy. A strategy itself is a function of a `Job`."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, TypeAlias

from msgspec import Meta
from msgspec.structs import replace

from manyturn.context.chat import Chat, History
from manyturn.context.memo import Memo
from manyturn.core.calls import Call, Options, Reply
from manyturn.core.errors import FatalError
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.models.http.wire import as_delta

Count: TypeAlias = Annotated[int, Meta(ge=0, le=10**9)]
Positive: TypeAlias = Annotated[int, Meta(ge=1, le=10**9)]

_ALTERNATIVES = 20  # The most that servers give for a token.


class NoEntropyError(FatalError):
    """The model gives no log-probabilities, and a strategy needs them."""


class Job:
    """One request on its way through a strategy, with the calls made for it so far."""

    def __init__(self, strategy: "Strategy", messages: Sequence[Message], options: Options) -> None:
        self.messages = tuple(messages)
        self.chat = Chat(messages)
        self.options = options
        self._strategy = strategy
        self._calls: list[Call] = []

    @property
    def memo(self) -> Memo:
        """An episode has its own, so that it shares no sample with another and pays its way."""
        if (session := self.options.session) is None:
            return self._strategy.memo
        memo: Memo = session.setdefault(self._strategy, Memo())
        return memo

    async def ask(self, prompt: str, max_tokens: int) -> str:
        """The helper's answer, which is asked for only once."""
        key = digest("ask", prompt)
        if self.memo.get(key) is None:
            message = await self.call(self._strategy.helper, [Message("user", prompt)], max_tokens)
            # Of two requests that asked at once, the first decides for both.
            if self.memo.get(key) is None:
                self.memo.put(key, message.text.strip())
        answer: str = self.memo.get(key)
        return answer

    async def call(
        self, model: Model, messages: Sequence[Message], max_tokens: int | None = None
    ) -> Message:
        """A helper call. It takes none of the request's settings, which suit only the reply."""
        seed = self.options.seed
        options = Options(
            temperature=0.0,
            max_tokens=max_tokens,
            seed=None if seed is None else derive_seed(seed, "helper"),
            purpose="helper",
            session={},
        )
        reply = await model.reply(messages, options)
        self._calls += reply.calls
        return reply.message

    async def send(self, messages: History, model: Model | None = None) -> Reply:
        """The final reply, streamed as it comes."""
        reply = await (model or self._strategy.inner).reply(messages, self.options)
        return replace(reply, calls=(*self._calls, *reply.calls)) if self._calls else reply

    async def draft(
        self, messages: History, model: Model | None = None, *, entropy: bool = False
    ) -> Reply:
        """A reply that the caller does not see until `accept`. It counts in the cost either way."""
        logprobs = _ALTERNATIVES if entropy else self.options.logprobs
        options = replace(self.options, on_piece=None, logprobs=logprobs)
        reply = await (model or self._strategy.inner).reply(messages, options)
        self._calls += [replace(call, trainable=False) for call in reply.calls]
        return reply

    async def accept(self, draft: Reply) -> Reply:
        """Make the latest draft the reply."""
        calls = list(self._calls)
        for call in draft.calls:
            calls[calls.index(replace(call, trainable=False))] = call
        return await self._told(replace(draft, calls=tuple(calls)))

    async def overrule(self, draft: Reply, message: Message) -> Reply:
        """Reply with the strategy's own words in place of a draft."""
        return await self._told(replace(draft, message=message, calls=tuple(self._calls)))

    def add_calls(self, *calls: Call) -> None:
        self._calls += calls

    async def _told(self, reply: Reply) -> Reply:
        if self.options.on_piece:
            await self.options.on_piece(as_delta(reply.message))
        return reply


class Strategy:
    """Runs `act` on each request. The calls of another strategy's helper pass straight through."""

    def __init__(
        self, inner: Model, act: Callable[[Job], Awaitable[Reply]], helper: Model | None = None
    ) -> None:
        self.inner = inner
        self.helper = helper or inner
        self.memo = Memo()
        self._act = act

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        if options.purpose == "helper":
            return await self.inner.reply(messages, options)
        job = Job(self, messages, options)
        return await (self._act(job) if job.chat.request else job.send(job.messages))


def rewriting(inner: Model, rewrite: Callable[[Chat], History | None]) -> Model:
    """A strategy that needs no model. `None` from `rewrite` sends the history as it came."""
    return Strategy(inner, lambda job: job.send(rewrite(job.chat) or job.messages))


def mean_entropy(reply: Reply, strategy: str) -> float | None:
    """In nats a token; `None` for a reply with no text, of which servers give no figures."""
    if not reply.message.text:
        return None
    own = [call for call in reply.calls if call.reply == reply.message]
    if not (own and own[-1].tokens and (entropy := own[-1].tokens.entropy)):
        raise NoEntropyError(
            f"{strategy} needs log-probabilities, and the model gave none. "
            "Use another strategy, or a model from hf:, vLLM, llama.cpp or OpenAI."
        )
    return sum(entropy) / len(entropy)
