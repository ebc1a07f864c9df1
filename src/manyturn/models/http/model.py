"""A model behind HTTP: a wire format over a transport."""

import time
from collections.abc import Sequence
from contextlib import aclosing

import msgspec
from msgspec.structs import replace

from manyturn.core.calls import Options, Reply, Usage
from manyturn.core.errors import describe
from manyturn.core.hashing import digest
from manyturn.core.messages import Json, Message, split_reasoning
from manyturn.models.http.answer import Answer
from manyturn.models.http.failures import Kind, UpstreamModelError
from manyturn.models.http.refusals import Refusals
from manyturn.models.http.transport import Transport
from manyturn.models.http.wire import (
    MALFORMED,
    Parsed,
    UnfinishedError,
    UnsendableError,
    Wire,
    as_delta,
)

_encode = msgspec.json.Encoder().encode


class HttpModel:
    """`prices` are dollars for a million prompt tokens and for a million completion tokens."""

    answers_in_bursts = True
    """Many replies arrive at once, and none blocks the loop, so a run saves them together."""

    def __init__(
        self,
        name: str,
        wire: Wire,
        transport: Transport,
        extra: dict[str, Json],
        prices: tuple[float, float] | None,
        *,
        cache_marks: bool = False,
    ) -> None:
        self.name = name
        self.wire = wire
        self.transport = transport
        self.identity = msgspec.json.encode(
            [wire.name, transport.endpoint.url, name, extra], order="sorted"
        ).decode()
        self.extra = extra
        self._prices = prices
        self._refusals = Refusals(name, extra, cache_marks=cache_marks)

    def __repr__(self) -> str:
        return f"HttpModel({self.name!r} at {self.transport.endpoint.url})"

    async def reply(
        self, messages: Sequence[Message], options: Options, *, retry: bool = True
    ) -> Reply:
        """Produce the next assistant message."""
        try:
            extra = self.extra | self.wire.fields(options.extra)
            body = {"model": self.name} | self.wire.request(messages, replace(options, extra=extra))
        except MALFORMED as error:
            raise UnsendableError(
                f"The request cannot be put in the {self.wire.name} format ({describe(error)}). "
                "Check the shape of its content parts, tools and settings."
            ) from error
        reader = Reader(self.wire, options)
        may_mark = "cache_control" not in extra
        sent = self._refusals.avoid(body, may_mark=may_mark) | extra
        while True:
            try:
                if retry:
                    parsed = await self.transport.post(_encode(sent), reader.read, reader.committed)
                else:
                    parsed = await self.transport.post_once(_encode(sent), reader.read)
                break
            except UpstreamModelError as error:
                if error.status not in (400, 422):
                    raise
                self._refusals.learn(sent, error.reason, required=extra)
                # Compared with what this call sent, since another may have learnt it first.
                refused, sent = sent, self._refusals.avoid(body, may_mark=may_mark) | extra
                if sent == refused:
                    raise
        if options.prefill:
            parsed = parsed._replace(message=reader.with_prefill(parsed.message))
        return self.reply_of(messages, options, parsed, reader.latency_s)

    def reply_of(
        self, messages: Sequence[Message], options: Options, parsed: Parsed, latency_s: float
    ) -> Reply:
        """The record of a call that this model's server answered."""
        return Reply.of_call(
            messages,
            options,
            split_reasoning(_with_call_ids(parsed.message, messages)),
            model=self.name,
            finish=parsed.finish,
            usage=self.priced(parsed.usage),
            latency_s=latency_s,
            tokens=parsed.tokens,
        )

    async def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        await self.transport.close()

    def priced(self, usage: Usage | None) -> Usage | None:
        """The usage with its cost, if the server gave none and the user gave prices."""
        if usage is None or usage.cost_usd is not None or self._prices is None:
            return usage
        cost = usage.prompt_tokens * self._prices[0] + usage.completion_tokens * self._prices[1]
        return replace(usage, cost_usd=cost / 1e6)


class Reader:
    """Reads the answer to one call, and passes its pieces on."""

    def __init__(self, wire: Wire, options: Options) -> None:
        self.latency_s = 0.0
        self.data = b""
        """The answer as it came, unless it was a stream."""
        self._wire = wire
        self._on_piece = options.on_piece
        self._prefill = options.prefill or ""
        # Anthropic gets the prefill without its closing white space, and tends to write that again.
        self._gap = self._prefill[len(self._prefill.rstrip()) :] if wire.name == "anthropic" else ""
        self._committed = False
        self._has_text = False

    def committed(self) -> bool:
        return self._committed

    def with_prefill(self, message: Message) -> Message:
        return replace(message, content=self._prefill + message.text.removeprefix(self._gap))

    async def read(self, answer: Answer) -> Parsed:
        data = self.data = b"" if answer.is_stream else await answer.read()
        body = await self._gather(answer) if answer.is_stream else answer.decode(data)
        try:
            parsed = self._wire.parse(body)
        except UnfinishedError as error:
            raise answer.failure(Kind.PASSING, str(error), data) from None
        except MALFORMED as error:
            reason = f"the answer is not in the {self._wire.name} format ({error!r})"
            raise answer.failure(Kind.NOT_CHAT, reason, data) from None
        self.latency_s = time.monotonic() - answer.started
        if self._on_piece and not self._committed:  # The server did not stream.
            await self._emit(as_delta(parsed.message))
        return parsed

    async def _gather(self, answer: Answer) -> dict[str, Json]:
        stream = self._wire.stream()
        async with aclosing(answer.events()) as events:
            async for data in events:
                try:
                    delta = stream.add_text(data) or stream.add(answer.decode(data))
                except MALFORMED as error:
                    raise answer.failure(Kind.PASSING, f"a bad event ({error!r})", data) from None
                if delta:
                    await self._emit(delta)
        if not stream.finished and not answer.said_done:
            raise answer.failure(Kind.PASSING, "the stream stopped before the reply was finished")
        return stream.body()

    async def _emit(self, delta: dict[str, Json]) -> None:
        if self._on_piece is None:
            return
        first, self._committed = not self._committed, True
        if first and self._prefill:
            await self._on_piece({"content": self._prefill})
        if self._gap and not self._has_text and delta.get("content"):
            self._has_text = True
            delta = delta | {"content": delta["content"].removeprefix(self._gap)}
        await self._on_piece(delta)


def _with_call_ids(message: Message, history: Sequence[Message]) -> Message:
    """Name the calls that came without an id. Nine letters or digits suit every server."""
    if not message.tool_calls or all(call.id for call in message.tool_calls):
        return message
    calls = (
        call if call.id else replace(call, id=digest(len(history), index, call)[:9])
        for index, call in enumerate(message.tool_calls)
    )
    return replace(message, tool_calls=tuple(calls))
