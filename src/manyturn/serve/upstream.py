"""The served model as a strategy sees it. Where formats agree, it relays bytes both ways."""

import asyncio
import re
import time
from collections.abc import Sequence

from manyturn.core.calls import Options, Reply
from manyturn.core.errors import ManyturnError
from manyturn.core.interfaces import Model
from manyturn.core.messages import Json, Message
from manyturn.models.http.answer import Answer, decode_leniently
from manyturn.models.http.failures import Kind, UpstreamError, classify
from manyturn.models.http.model import HttpModel, Reader
from manyturn.models.http.sse import EventParser
from manyturn.models.http.wire import MALFORMED, Parsed, Stream, UnsendableError, Wire
from manyturn.serve.dialect import Dialect, encode
from manyturn.serve.exchange import Attempt, Exchange, current

_DONE = re.compile(rb"^data: ?\[DONE\]", re.MULTILINE)
_TELLING = (b"error", b"[DONE]", b"message_stop")
_UNREAD_BYTES = 2**16


class Upstream:
    """Calls for a client's reply are tried once: the client retries, and gets to see why."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def relays(self, dialect: Dialect) -> bool:
        """Whether the model's server speaks as this client does."""
        return isinstance(self._model, HttpModel) and self._model.wire.name == dialect.name

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        exchange = current.get()
        if exchange is None:
            return await self._model.reply(messages, options)
        if options.purpose != "policy":
            reply = await self._model.reply(messages, options)
        else:
            is_original = options is exchange.options and tuple(messages) == exchange.chat.messages
            if not is_original and not (messages and all(type(m) is Message for m in messages)):
                raise TypeError("a strategy must send one Message or more, and nothing else")
            exchange.attempts.append(attempt := Attempt(messages, is_original))
            try:
                reply = attempt.reply = await self._attempt(exchange, attempt, options)
            except Exception as error:
                attempt.error = error
                attempt.blames_strategy = not is_original and _is_strategys(
                    error, options, exchange.options
                )
                raise
        exchange.calls += reply.calls
        return reply

    async def _attempt(self, exchange: Exchange, attempt: Attempt, options: Options) -> Reply:
        model = self._model
        if not isinstance(model, HttpModel):
            return await model.reply(attempt.messages, options)
        if model.wire.name != exchange.dialect.name or options.prefill:
            return await model.reply(attempt.messages, options, retry=False)

        async def read(answer: Answer) -> Reply:
            attempt.headers = headers = answer.telling_headers()
            headers.pop("content-type", None)
            to_client = options.on_piece and options.on_piece is exchange.options.on_piece
            if answer.is_stream and to_client and not exchange.started:
                # In a task of its own, a chunk wakes it alone and not the dozen callers above it.
                parsed = await asyncio.create_task(_relay_stream(model, answer, exchange, attempt))
            else:
                reader = Reader(model.wire, options)
                parsed, attempt.body = await reader.read(answer), reader.data
            latency_s = time.monotonic() - answer.started
            return model.reply_of(attempt.messages, options, parsed, latency_s)

        payload = _payload(model, exchange, attempt.messages, options)
        return await model.transport.post_once(payload, read, exchange.chat.headers)


class Counted:
    """A strategy's other model. Headers go out before a stream, and must tell its cost by then."""

    def __init__(self, model: Model) -> None:
        self._model = model

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        reply = await self._model.reply(messages, options)
        if exchange := current.get():
            exchange.calls += reply.calls
        return reply


def _payload(
    model: HttpModel, exchange: Exchange, messages: Sequence[Message], options: Options
) -> bytes:
    chat = exchange.chat
    fields = chat.fields
    if tuple(messages) != chat.messages:
        fields = exchange.dialect.rewrite(chat, messages)
    if options is not exchange.options:
        fields = _with_settings(fields, model.wire, exchange.options, options)
    if fields is chat.fields and fields.get("model") == model.name and not model.extra:
        return chat.data
    return encode(model.extra | fields | {"model": model.name})


def _with_settings(
    fields: dict[str, Json], wire: Wire, asked: Options, wanted: Options
) -> dict[str, Json]:
    """The client's request, but for the settings that a strategy has changed."""
    before, after = (wire.request((), each) | each.extra for each in (asked, wanted))
    changes = {name: value for name, value in after.items() if before.get(name) != value}
    dropped = before.keys() - after.keys()
    changes.pop("return_token_ids", None)  # Strict servers refuse it, and only training needs it.
    if "max_tokens" in changes and "max_completion_tokens" in fields:
        changes["max_completion_tokens"] = changes.pop("max_tokens")
    return {name: value for name, value in fields.items() if name not in dropped} | changes


def _is_strategys(error: Exception, sent: Options, asked: Options) -> bool:
    """A server may refuse a setting that the client never asked for, such as `logprobs`."""
    if isinstance(error, UnsendableError) or not isinstance(error, ManyturnError):
        return True
    refused = isinstance(error, UpstreamError) and error.status in (400, 422)
    return refused and sent.request() != asked.request()


async def _relay_stream(
    model: HttpModel, answer: Answer, exchange: Exchange, attempt: Attempt
) -> Parsed:
    """Pass on whole events as they come, so that an error can follow wherever the stream breaks."""
    watcher = _Watcher(model.wire.stream())
    last = b""
    while events := await answer.next_events():
        watcher.note(events)
        if not exchange.relayed:
            exchange.begin_relay(attempt)
        if watcher.error:
            exchange.told_error = watcher.error_is_plain
            redacted = model.transport.endpoint.redact(events.decode("latin-1"))
            await exchange.outlet.stream(_without_done(redacted.encode("latin-1")))
            raise answer.failure(*classify(answer.status, watcher.error), watcher.error)
        if watcher.closed:
            last = events
            await answer.keep_connection()
            break
        await exchange.outlet.stream(events)
    else:
        watcher.read(unended := answer.rest + b"\n\n")
        if watcher.error or not exchange.relayed or not (watcher.closed or watcher.stream.finished):
            raise answer.failure(Kind.PASSING, "the stream stopped before the reply was finished")
        last = unended if answer.rest.strip() else b""
    try:
        parsed = model.wire.parse(watcher.stream.body())
    except MALFORMED as error:
        await exchange.outlet.stream(_without_done(last))
        raise answer.failure(Kind.PASSING, f"the stream holds no whole reply ({error})") from None
    attempt.last_events = last
    return parsed


class _Watcher:
    """Follows a stream that the client reads for itself. What we cannot read is no failure."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.closed = False
        self.error = b""
        self.error_is_plain = False
        """Whether clients know the error for one."""
        self._parser = EventParser()
        self._unread = bytearray()

    def note(self, events: bytes) -> None:
        """Events that can be neither an error nor the end are read later, in bulk."""
        telling = max(map(events.find, _TELLING)) >= 0  # On bytes, `in` is twice as slow.
        if telling or len(self._unread) > _UNREAD_BYTES:
            self.read(events)
        else:
            self._unread += events

    def read(self, events: bytes) -> None:
        events = bytes(self._unread) + events
        self._unread.clear()
        for data in self._parser.feed(events):
            if self.stream.add_text(data):
                continue
            if data.startswith(b"[DONE]"):
                self.closed = True
                return
            try:
                event = decode_leniently(data)
                if event.get("error") or event.get("object") == "error":
                    self.error, self.error_is_plain = data, bool(event.get("error"))
                    return
                self.stream.add(event)
                if event.get("type") == "message_stop":
                    self.closed = True
            except (*MALFORMED, RecursionError):
                continue


def _without_done(events: bytes) -> bytes:
    """Clients stop reading at `[DONE]`, and would miss an error that follows it."""
    return _DONE.split(events, maxsplit=1)[0]
