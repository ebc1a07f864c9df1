"""Anthropic's Messages API: a request, with or without its response."""

from collections.abc import Iterator

from msgspec.structs import replace

from manyturn.runs.logs.conversation import MODEL, TOOLS, Conversation
from manyturn.runs.logs.fields import Fields, spelled
from manyturn.runs.logs.messages import has_blocks
from manyturn.runs.logs.readers import openai

_OWN_FIELDS = spelled("stop_sequences anthropic_version thinking")
_OF_A_REQUEST = spelled("stream stop_sequences")


def fits(fields: Fields) -> bool:
    """Plain text looks the same in OpenAI's format, and either reader gives the same for it."""
    if (messages := openai.listed(fields)) is None:
        return False
    tools = fields.get(TOOLS)
    return (
        fields.lists(_OWN_FIELDS)
        or str(fields.get(MODEL)).startswith("claude")
        or any(isinstance(each, dict) and has_blocks(each.get("content")) for each in messages)
        or (isinstance(tools, list) and any(type(t) is dict and "input_schema" in t for t in tools))
    )


def read(fields: Fields) -> Iterator[Conversation]:
    """A bare request that ends with the assistant's words ends in a prefill, which is no reply."""
    is_bare_request = fields.lists(_OF_A_REQUEST) and not fields.key(openai.RESPONSE)
    for conversation in openai.read(fields):
        if is_bare_request and conversation.messages and not conversation.served:
            *earlier, last = conversation.messages
            if last.role == "assistant" and not last.tool_calls:
                prefill = replace(last, extra={"weight": 0} | last.extra)
                conversation = replace(conversation, messages=(*earlier, prefill))
        yield conversation
