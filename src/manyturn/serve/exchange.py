"""One request on its way through the proxy: what was sent for it, and what the client is told."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from msgspec.structs import replace

from manyturn.context.guarding.verdicts import Verdict, gravest
from manyturn.core.calls import Call, Reply
from manyturn.core.messages import Json, Message
from manyturn.models.http.answer import decode_leniently
from manyturn.models.http.wire import as_delta
from manyturn.runs.budget import tokens_of
from manyturn.serve.dialect import Chat, Dialect, Events, final_call
from manyturn.serve.errors import RefusalError
from manyturn.serve.outlet import Outlet

EXTRA_TOKENS = "x-manyturn-extra-tokens"

current: ContextVar["Exchange | None"] = ContextVar("exchange", default=None)
"""A strategy is shared by all requests, so the model behind it finds its own here."""


@dataclass(slots=True)
class Attempt:
    """One call to the served model for a reply to the client: the only one, or a draft."""

    messages: Sequence[Message]
    is_original: bool
    """Whether messages and settings are just as the client sent them."""
    reply: Reply | None = None
    error: Exception | None = None
    blames_strategy: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    """The server's own answer, if it is in the client's format."""
    last_events: bytes = b""
    """The end of a relayed stream. Clients hang up on seeing it, so it is sent last of all."""

    def failed_with(self, error: Exception) -> bool:
        """Whether this error is the model's answer to the client's own request."""
        return self.error is error and not self.blames_strategy


class Exchange:
    def __init__(self, dialect: Dialect, chat: Chat, outlet: Outlet, model_name: str) -> None:
        self.dialect, self.chat, self.outlet = dialect, chat, outlet
        self.options = (
            replace(chat.options, on_piece=self._piece) if chat.streamed else chat.options
        )
        self.attempts: list[Attempt] = []
        self.calls: list[Call] = []
        """Those finished so far, by the served model and by any that the strategy's spec names."""
        self.streamed: Attempt | None = None
        """The attempt that the client sees as it is written."""
        self.relayed = False
        """Whether it sees that in the server's own bytes."""
        self.told_error = False
        self.strategy_error: Exception | None = None
        self.outcome = ""
        self.verdicts: list[Verdict] = []
        self._model_name = model_name
        self._events: Events | None = None
        self._told_tokens = 0

    @property
    def started(self) -> bool:
        """Whether bytes have gone out."""
        return self.outlet.response is not None

    @property
    def guarded(self) -> str | None:
        """What the guards made of the reply, if any saw it."""
        return gravest(each.outcome for each in self.verdicts) if self.verdicts else None

    def begin_relay(self, attempt: Attempt) -> None:
        self.streamed, self.relayed = attempt, True
        self.outlet.begin_stream(self._headers(attempt, self.calls))

    async def succeed(self, reply: Reply) -> None:
        """Send the reply, or what is left of it."""
        call = final_call(reply)
        extra = [each for each in reply.calls or self.calls if each is not call]
        if self.guarded == "blocked":  # The call is the draft's, and its token ids spell it.
            call = replace(call, finish="content_filter", tokens=None)
        source = self._source(reply.message)
        body = source.body if source else b""
        if not self.chat.streamed:
            body = body or self.dialect.body(self.chat, self._model_name, reply.message, call)
            return await self.outlet.send(200, body, self._headers(source, extra))
        if self.relayed and self.streamed:
            events = self.streamed.last_events
        else:
            events, writer = b"", self._events
            if writer is None:  # An app, which does not stream.
                writer = self._begin_events(source, extra)
                events = writer.piece(as_delta(reply.message))
            events += writer.end(reply.message, call, decode_leniently(body) if body else {})
        if (tokens := sum(map(tokens_of, extra))) != self._told_tokens:
            events = f": {EXTRA_TOKENS}: {tokens}\n\n".encode() + events
        return await self.outlet.stream(events, last=True)

    async def fail(self, refusal: RefusalError) -> None:
        """Send an error, with the server's own body if there is one to pass on."""
        if self.started:
            event = self.dialect.error_event(self.dialect.error(refusal))
            return await self.outlet.stream(b"" if self.told_error else event, last=True)
        told = self._headers(self.attempts[-1] if self.attempts else None, self.calls)
        told |= refusal.headers
        if not refusal.body:
            told.pop("content-type", None)
        body = refusal.body or self.dialect.error(refusal)
        return await self.outlet.send(refusal.status, body, told)

    async def _piece(self, delta: dict[str, Json]) -> None:
        if self.relayed:
            raise RuntimeError("a piece came after the reply had been relayed")
        writer = self._events
        if writer is None:
            last = self.attempts[-1] if self.attempts else None
            if last and not (last.reply or last.error):  # The served model is streaming.
                self.streamed, writer = last, self._begin_events(last, self.calls)
            else:
                said = Message.from_dict({"role": "assistant"} | delta)
                drafts = [call for call in self.calls if _gist(call.reply) == _gist(said)]
                extra = [call for call in self.calls if not drafts or call is not drafts[-1]]
                writer = self._begin_events(self._source(said), extra)
        if events := writer.piece(delta):
            await self.outlet.stream(events)

    def _begin_events(self, source: Attempt | None, extra: Sequence[Call]) -> Events:
        self._events = self.dialect.events(self.chat, self._model_name)
        self.outlet.begin_stream(self._headers(source, extra))
        return self._events

    def _source(self, message: Message) -> Attempt | None:
        """The attempt that wrote this message."""
        if self.guarded == "blocked":  # A draft may differ from the refusal in its reasoning only.
            return None
        for attempt in reversed(self.attempts):
            if attempt.reply and _gist(attempt.reply.message) == _gist(message):
                return attempt
        return None

    def _headers(self, source: Attempt | None, extra: Sequence[Call]) -> dict[str, str]:
        headers = dict(source.headers) if source else {}
        if self.strategy_error:
            self.outcome = "failed"
            # Only its kind: the text may quote another conversation, or the owner's files.
            headers["x-manyturn-error"] = ascii(type(self.strategy_error).__name__).strip("'")
        elif source is None:
            self.outcome = "replaced"
        elif tuple(source.messages) == self.chat.messages:
            self.outcome = "unchanged"
        else:
            self.outcome = "rewritten"
            kept = len(self.chat.originals.keys() & map(id, source.messages))
            dropped, added = len(self.chat.messages) - kept, len(source.messages) - kept
            headers["x-manyturn-messages"] = f"kept={kept}, dropped={dropped}, added={added}"
        self._told_tokens = sum(map(tokens_of, extra))
        headers["x-manyturn-context"] = self.outcome
        if self.guarded:
            headers["x-manyturn-guard"] = self.guarded
        headers[EXTRA_TOKENS] = str(self._told_tokens)
        return headers


def _gist(message: Message) -> object:
    return message.content or None, [(each.id, each.arguments) for each in message.tool_calls]
