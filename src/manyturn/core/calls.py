"""What goes into one request to a model, and the record of what came out."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, Self, TypeAlias

from msgspec import Struct

from manyturn.core.messages import Json, Message

Purpose: TypeAlias = Literal["policy", "helper", "user", "judge"]


class Options(Struct, frozen=True, kw_only=True):
    """The settings of one request. `None` leaves the choice to the back end."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    seed: int | None = None
    tools: tuple[dict[str, Json], ...] = ()
    """OpenAI-style tool definitions."""
    logprobs: int | None = None
    """Ask for `Call.tokens`. A server estimates entropy from this many alternatives a token."""
    prefill: str | None = None
    """Text that the reply must begin with; the model continues it."""
    extra: dict[str, Json] = {}
    """Further request fields, sent as they are."""
    purpose: Purpose = "policy"
    on_piece: Callable[[dict[str, Json]], Awaitable[None]] | None = None
    """Awaited with each OpenAI-style `delta` of the reply, as it is produced."""
    session: dict[Any, Any] | None = None
    """Scratch space that lasts for one episode, for models that keep state. `rollout` makes it."""

    def request(self) -> dict[str, Json]:
        """Internal: the settings that were given and that can change the reply."""
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name in _REQUEST_FIELDS
            if (value := getattr(self, name)) is not None and value not in ((), {})
        }


_REQUEST_FIELDS = [
    name for name in Options.__struct_fields__ if name not in ("purpose", "on_piece", "session")
]


class Usage(Struct, frozen=True, omit_defaults=True):
    """What a call cost. Cached and reasoning tokens are shares of the first two counts."""

    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float | None = None


class Tokens(Struct, frozen=True, omit_defaults=True):
    """A call token by token. What the back end cannot give is empty."""

    prompt_ids: tuple[int, ...] = ()
    ids: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    entropy: tuple[float, ...] = ()
    advantages: tuple[float, ...] = ()
    """Of a call that training put in its loss."""


class Call(Struct, frozen=True, omit_defaults=True):
    """One request as it was really sent, after any rewriting of the history, and its reply."""

    messages: tuple[Message, ...]
    reply: Message
    model: str = ""
    request: dict[str, Json] = {}
    purpose: Purpose = "policy"
    trainable: bool = False
    finish: str = "stop"
    """OpenAI's word for why the reply ended: `stop`, `length`, `tool_calls`, `content_filter`."""
    usage: Usage | None = None
    latency_s: float = 0.0
    tokens: Tokens | None = None


class Reply(Struct, frozen=True, omit_defaults=True):
    """A model's message, and the calls that produced it."""

    message: Message
    calls: tuple[Call, ...] = ()
    trace: tuple[Message, ...] = ()
    """Tool calls and results that an app went through by itself, before `message`."""

    @classmethod
    def of_call(
        cls,
        messages: Sequence[Message],
        options: Options,
        message: Message,
        *,
        trace: tuple[Message, ...] = (),
        **details: Any,
    ) -> Self:
        """The reply of a back end, which makes one call. `details` are fields of `Call`."""
        call = Call(
            tuple(messages),
            message,
            request=options.request(),
            purpose=options.purpose,
            trainable=options.purpose == "policy",
            **details,
        )
        return cls(message, (call,), trace)

    @property
    def truncated(self) -> bool:
        """Whether the token cap cut the message short."""
        own = [call for call in self.calls if call.reply == self.message]
        return bool(own) and own[-1].finish == "length"
