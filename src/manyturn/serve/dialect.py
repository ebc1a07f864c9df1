"""A client's request in our terms, and what each API must provide to read and answer it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from manyturn.core.calls import Call, Options, Reply
from manyturn.core.messages import Json, Message
from manyturn.models.http.answer import decode_leniently
from manyturn.models.http.wire import MALFORMED
from manyturn.serve.errors import RefusalError

MAX_MESSAGES = 50_000

encode = msgspec.json.Encoder().encode


@dataclass(slots=True)
class Chat:
    """One request. `originals` holds the client's own JSON, by the `id` of each message."""

    fields: dict[str, Json]
    messages: tuple[Message, ...]
    originals: dict[int, Json]
    options: Options
    data: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The client's headers that belong upstream."""

    @property
    def streamed(self) -> bool:
        return self.fields.get("stream") is True


class Events(Protocol):
    """Writes one reply as server-sent events."""

    def piece(self, delta: dict[str, Json]) -> bytes:
        """The events for an OpenAI-style delta."""

    def end(self, message: Message, call: Call, answer: dict[str, Json]) -> bytes:
        """The events that close a finished reply. `answer` is the server's, if it came whole."""


class Dialect(Protocol):
    """One API as its clients speak it, without I/O."""

    name: str
    """The name of the wire format that it can be relayed to."""
    passed_headers: tuple[str, ...]

    def read(self, fields: dict[str, Json]) -> Chat:
        """Read a request. A malformed one raises one of `MALFORMED`."""

    def rewrite(self, chat: Chat, messages: Sequence[Message]) -> dict[str, Json]:
        """The client's request with other messages."""

    def body(self, chat: Chat, model: str, message: Message, call: Call) -> bytes:
        """A whole reply."""

    def events(self, chat: Chat, model: str) -> Events:
        """Begin a streamed reply."""

    def error(self, refusal: RefusalError) -> bytes:
        """The body of an error."""

    def error_event(self, body: bytes) -> bytes:
        """That body inside a stream."""


def read_chat(dialect: Dialect, data: bytes, headers: Mapping[str, str]) -> Chat:
    """Read a request, or refuse it."""
    try:
        fields = decode_leniently(data)
    except RecursionError:
        raise RefusalError(400, "The body is nested too deeply. Flatten it.") from None
    except ValueError as error:
        raise RefusalError(400, f"The body is not valid JSON: {error}.") from None
    messages = fields.get("messages") if isinstance(fields, dict) else None
    if not isinstance(messages, list) or not 0 < len(messages) <= MAX_MESSAGES:
        raise RefusalError(
            400, f"Send a JSON object whose `messages` is a list of 1 to {MAX_MESSAGES:,} messages."
        )
    try:
        chat = dialect.read(fields)
    except MALFORMED as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise RefusalError(400, f"The request is malformed: {reason.rstrip('.')}.") from None
    chat.data = data
    chat.headers = {name: headers[name] for name in dialect.passed_headers if name in headers}
    return chat


def final_call(reply: Reply) -> Call:
    """The call that the message came from. A strategy may have edited it, or made it up."""
    policy = [call for call in reversed(reply.calls) if call.purpose == "policy"]
    for call in policy:
        if call.reply == reply.message:
            return call
    return policy[0] if policy else Call((), reply.message)
