"""ShareGPT: turns of `from` and `value`, with tools and tool calls as JSON inside strings."""

from collections.abc import Iterator

from msgspec.structs import replace

from manyturn.core.messages import Message
from manyturn.runs.logs.conversation import Conversation
from manyturn.runs.logs.fields import Fields, spelled
from manyturn.runs.logs.readers import openai

_FROM = spelled("from")


def fits(fields: Fields) -> bool:
    turns = openai.listed(fields)
    return bool(turns and isinstance(turns[0], dict) and Fields(turns[0]).lists(_FROM))


def read(fields: Fields) -> Iterator[Conversation]:
    """A turn is either words or calls, so words straight before calls were one reply with them."""
    for conversation in openai.read(fields):
        messages: list[Message] = []
        for message in conversation.messages:
            last = messages[-1] if messages else None
            only_calls = message.tool_calls and not message.content
            if last and last.role == "assistant" and not last.tool_calls and only_calls:
                extra = last.extra | message.extra
                messages[-1] = replace(last, tool_calls=message.tool_calls, extra=extra)
            else:
                messages.append(message)
        yield replace(conversation, messages=tuple(messages))
