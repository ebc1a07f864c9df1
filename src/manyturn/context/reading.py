"""Messages as plain text, for a helper's prompt, a search or a count."""

from collections.abc import Iterable

from manyturn.context.chat import is_result
from manyturn.core.media import attached
from manyturn.core.messages import Message

BYTES_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 4
_TOKENS_PER_ATTACHMENT = 500


def words_of(messages: Iterable[Message]) -> str:
    """What the messages say, a line each."""
    return "\n".join([text for message in messages if (text := message.text)])


def transcript(messages: Iterable[Message]) -> str:
    """Who said what, with tool calls and results, but without reasoning."""
    lines = []
    for message in messages:
        speaker = "Tool result" if is_result(message) else message.role.capitalize()
        kinds = [f"[{part['type']}]" for part in attached(message)]
        calls = [f"[calls {call.name}({call.arguments})]" for call in message.tool_calls]
        lines.append(f"{speaker}: {' '.join(filter(None, [message.text, *kinds, *calls]))}")
    return "\n".join(lines)


def clipped(text: str, tokens: int) -> str:
    """The text without its middle, if it is longer than about so many tokens."""
    half = tokens * BYTES_PER_TOKEN // 2
    return text if len(text) <= 2 * half else f"{text[:half]} […] {text[-half:]}"


def size(messages: Iterable[Message]) -> int:
    """An estimate in tokens, which needs no tokenizer and is the same for every model."""
    total = 0
    for message in messages:
        text = message.text + "".join(call.name + call.arguments for call in message.tool_calls)
        total += len(text.encode(errors="replace")) // BYTES_PER_TOKEN + _TOKENS_PER_MESSAGE
        total += _TOKENS_PER_ATTACHMENT * len(attached(message))
    return total
