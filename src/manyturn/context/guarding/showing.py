"""A conversation as a guard reads it: with all that a client could read in a reply."""

from collections.abc import Iterator, Sequence

from manyturn.context.chat import Chat, History, flat
from manyturn.core.messages import WRITTEN_FIELD, Json, Message

_UNREADABLE = {"type", "id", "format", "signature", "data", "encrypted_content", WRITTEN_FIELD}


def latest(messages: Sequence[Message], turns: int | None) -> History:
    """The system messages and the last `turns` exchanges; all of it for `None`."""
    chat = Chat(messages)
    if turns is None or turns > len(chat.past) or not chat.request:
        return tuple(messages)
    return (*chat.system, *flat(chat.past[len(chat.past) + 1 - turns :]), *chat.now.messages)


def in_words(message: Message) -> Message:
    """A reply whose text also holds its reasoning, its tool calls and its other fields."""
    if message.role != "assistant":
        return message
    lines = [f"[thinks: {message.reasoning}]"] * bool(message.reasoning) + [message.text]
    lines += [f"[calls {call.name}({call.arguments})]" for call in message.tool_calls]
    said = "\n".join(filter(None, lines))
    others = message.content, message.extra, [call.extra for call in message.tool_calls]
    rest = [f"[also: {text}]" for text in dict.fromkeys(_texts(others)) if text not in said]
    # A judge would take all before this tag for reasoning, and leave it out.
    return Message("assistant", "\n".join([said, *rest]).replace("think>", "think >"))


def _texts(value: Json) -> Iterator[str]:
    waiting = [value]
    while waiting:
        match waiting.pop():
            case str(text):
                yield text
            case dict(fields):
                waiting += [fields[key] for key in reversed(fields) if key not in _UNREADABLE]
            case list(items) | tuple(items):
                waiting += reversed(items)
