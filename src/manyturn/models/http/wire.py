"""What a wire format must provide, and the little that both formats share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import msgspec

from manyturn.core.calls import Options, Tokens, Usage
from manyturn.core.errors import ModelError
from manyturn.core.messages import Json, Message, ToolCall

EMPTY_TEXT = "(empty)"
"""Stands in for a message without text, where a server insists on some."""
BLOCKS_FIELD = "anthropic_content"
"""The key in `Message.extra` for Anthropic blocks that must go back exactly as they came."""


class Parsed(NamedTuple):
    """A server's answer in our terms."""

    message: Message
    finish: str
    usage: Usage | None = None
    tokens: Tokens | None = None


class Stream(Protocol):
    """Gathers events into the body that the same answer would have had unstreamed."""

    finished: bool

    def add_text(self, data: bytes) -> dict[str, Json] | None:
        """A short cut for an event of plain text. None means: decode it, and call `add`."""

    def add(self, event: dict[str, Json]) -> dict[str, Json] | None:
        """Take one event, and return the OpenAI-style delta that it carries, if any."""

    def body(self) -> dict[str, Json]:
        """The answer so far."""


class Wire(Protocol):
    """A translation, without I/O. A malformed answer raises one of `MALFORMED`."""

    @property
    def name(self) -> str:
        """The format's name, which is part of a model's identity."""

    def request(self, messages: Sequence[Message], options: Options) -> dict[str, Json]:
        """The body to send, but for the model's name and extra fields."""

    def fields(self, extra: dict[str, Json]) -> dict[str, Json]:
        """A caller's further request fields, with those of OpenAI's format put in this one."""

    def parse(self, body: dict[str, Json]) -> Parsed:
        """Read a whole answer."""

    def stream(self) -> Stream:
        """Begin to read a streamed answer."""


MALFORMED = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    msgspec.ValidationError,
)


class UnsendableError(ModelError):
    """The request cannot be put in the server's format, so nothing was sent."""


class UnfinishedError(ValueError):
    """The server itself says that it gave up on the reply."""


def given(**fields: Json) -> dict[str, Json]:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None and value != ()}


def as_delta(message: Message) -> dict[str, Json]:
    """A whole message as one OpenAI-style delta."""
    whole = message.to_dict()
    for index, call in enumerate(whole.get("tool_calls", ())):
        call["index"] = index
    return whole


def count(value: Json) -> int:
    """A token count, which may be missing."""
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**53 else 0


def arguments_object(call: ToolCall) -> tuple[dict[str, Json], bool]:
    """A past call's arguments as the object that servers require, and whether they were one."""
    try:
        return msgspec.json.decode(call.arguments, type=dict), True
    except (msgspec.DecodeError, RecursionError):
        return ({"invalid_json": call.arguments} if call.arguments.strip() else {}), False
