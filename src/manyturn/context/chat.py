"""A history as strategies see it, and the way back to one that every server accepts."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from manyturn.core.media import attached
from manyturn.core.messages import RESULT_ROLES, SYSTEM_ROLES, Message
from manyturn.models.http.wire import BLOCKS_FIELD, EMPTY_TEXT

History: TypeAlias = tuple[Message, ...]


class Exchange(Struct, frozen=True):
    """What the user asked, and all that followed. A greeting has no `asked`."""

    asked: History
    answered: History

    @property
    def messages(self) -> History:
        return self.asked + self.answered

    @property
    def said(self) -> History:
        """The user's messages, with any that they put in during a tool loop."""
        return self.asked + by_user(self.answered)

    @property
    def reply(self) -> Message | None:
        """The assistant's last word, unless that was a tool call."""
        for message in reversed(self.answered):
            if message.role == "assistant":
                return None if message.tool_calls else message
        return None

    def pieces(self) -> list[History]:
        """The request, then each assistant message with its results. None may be cut in two."""
        pieces = [self.asked] if self.asked else []
        for message in self.answered:
            if message.role == "assistant" or not pieces:
                pieces.append(())
            pieces[-1] += (message,)
        return pieces


class Chat:
    """System messages, finished exchanges, the newest request, and the tool loop after it.

    A user message straight after tool results opens no exchange: the model has yet to see those
    results, so their loop is still open.
    """

    def __init__(self, messages: Sequence[Message]) -> None:
        past: list[Exchange] = []
        asked: list[Message] = []
        answered: list[Message] = []
        end, previous = len(messages), ""
        for index, message in enumerate(messages):
            role = message.role
            if role == "user" and previous not in RESULT_ROLES:
                if answered:
                    past.append(Exchange(tuple(asked), tuple(answered)))
                    asked, answered = [], []
                asked.append(message)
                end, previous = index + 1, role
            elif role not in SYSTEM_ROLES:
                answered.append(message)
                previous = previous if role == "user" else role
        self._messages = tuple(messages)
        self.system = tuple([each for each in messages[:end] if each.role in SYSTEM_ROLES])
        self.request = tuple(asked)
        self.past = (Exchange((), tuple(answered)),) if answered and not asked else tuple(past)
        self.loop = self._messages[end:]

    @property
    def now(self) -> Exchange:
        return Exchange(self.request, self.loop)

    @cached_property
    def earlier(self) -> History:
        """The user's messages before the newest request."""
        return tuple([message for exchange in self.past for message in exchange.said])

    def pieces(self) -> list[History]:
        return [piece for exchange in (*self.past, self.now) for piece in exchange.pieces()]

    def rebuilt(self, before: Iterable[Message], loop: History | None = None) -> History:
        """The system messages, then `before` with user neighbours joined, then the open loop."""
        before = tuple(before)
        if loop in (None, self.loop) and before == (*flat(self.past), *self.request):
            return self._messages
        messages: list[Message] = []
        run: list[Message] = []
        for message in before:
            if message.role == "user":
                run.append(message)
                continue
            if run:
                messages.append(joined(run))
                run = []
            messages.append(_unsigned(message))
        if run:
            messages.append(joined(run))
        return (*self.system, *messages, *(self.loop if loop is None else loop))


def flat(exchanges: Iterable[Exchange]) -> History:
    return tuple([message for exchange in exchanges for message in exchange.messages])


def by_user(messages: Iterable[Message]) -> History:
    return tuple([message for message in messages if message.role == "user"])


def is_result(message: Message) -> bool:
    return message.role in RESULT_ROLES


def note(text: str) -> Message:
    """Words of a strategy's own. They get the user's role, as they may quote the user."""
    return Message("user", text)


def attachments(messages: Iterable[Message]) -> History:
    """The user's images, audio and unknown parts, for when their words are replaced."""
    parts = tuple(part for message in by_user(messages) for part in attached(message))
    return (Message("user", parts),) if parts else ()


def joined(messages: Sequence[Message], separator: str = "\n\n") -> Message:
    """User messages as one, word for word, with each part in its place."""
    if len(messages) == 1:
        return messages[0]
    if len({repr(message.extra.get("name")) for message in messages}) > 1:
        messages = list(map(_named_in_text, messages))
    said = [message.content for message in messages if message.content]
    texts = [content for content in said if isinstance(content, str)]
    if len(texts) == len(said):
        return replace(messages[-1], content=separator.join(texts))
    parts = (({"type": "text", "text": each},) if isinstance(each, str) else each for each in said)
    return replace(messages[-1], content=tuple(part for group in parts for part in group))


def _named_in_text(message: Message) -> Message:
    """One message has one `name`, so where several people speak each is named in the text."""
    if not (name := message.extra.get("name")):
        return message
    extra = {key: value for key, value in message.extra.items() if key != "name"}
    if isinstance(message.content, tuple):
        named = ({"type": "text", "text": f"{name}:"}, *message.content)
        return replace(message, content=named, extra=extra)
    return replace(message, content=f"{name}: {message.text}", extra=extra)


def _unsigned(message: Message) -> Message:
    """Signed reasoning vouches for the history before it, so a rewrite makes it void."""
    if not message.extra or not message.extra.keys() & {BLOCKS_FIELD, "reasoning_details"}:
        return message
    extra = {key: value for key, value in message.extra.items() if key != "reasoning_details"}
    blocks = [each for each in extra.pop(BLOCKS_FIELD, ()) if not each["type"].endswith("thinking")]
    if blocks:
        extra[BLOCKS_FIELD] = blocks
    content = message.content if message.content or message.tool_calls else EMPTY_TEXT
    return replace(message, content=content, reasoning=None, extra=extra)
