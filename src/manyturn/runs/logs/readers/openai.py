"""OpenAI-style messages: a fine-tuning line, or a request with or without its response."""

from collections.abc import Iterator

from msgspec.structs import replace

from manyturn.core.messages import Json, Message
from manyturn.models.http.anthropic_wire import AnthropicWire
from manyturn.models.http.openai_wire import OpenAIWire
from manyturn.runs.logs.conversation import SYSTEM, Conversation, Served, described
from manyturn.runs.logs.fields import Fields, as_name, spelled, unpacked
from manyturn.runs.logs.messages import paired, read_messages
from manyturn.runs.logs.readers.responses import as_chat

MESSAGES = spelled(
    "messages conversations conversation chat_messages dialogue dialog chat turns contents"
)
REQUEST = spelled("request body params")
RESPONSE = spelled("response completion output reply")


def fits(fields: Fields) -> bool:
    return listed(fields) is not None


def listed(fields: Fields) -> list[Json] | None:
    """The messages of a record as they are written, if it has any."""
    for name in MESSAGES:
        value = fields.get((name,))
        if isinstance(value, str) and value.lstrip().startswith("["):
            value = unpacked(value)
        if isinstance(value, list):
            return value
    return None


def opened(record: dict[str, Json]) -> Fields:
    """The fields of a record, with those of the request that it may wrap."""
    fields = Fields(record := as_chat(record))
    if (key := fields.key(REQUEST)) is None:
        return fields
    request = record[key]
    if isinstance(request, str) and '"messages"' in request:
        request = unpacked(request)
    if isinstance(request, dict):
        inner = opened(request)
        if inner.key(MESSAGES):
            return Fields({k: v for k, v in record.items() if k != key} | dict(inner.record))
    return fields


def read(fields: Fields) -> Iterator[Conversation]:
    key = next(name for name in MESSAGES if _is_list(fields.get((name,))))
    messages = read_messages(fields.take((key,)))
    if (system := fields.take(SYSTEM)) and not (messages and messages[0].role == "system"):
        messages = read_messages([{"role": "system", "content": system}]) + messages
    reply, served = _response(fields)
    if reply and messages and messages[-1].role == "assistant":
        *earlier, last = messages
        # The list may hold the reply already; or else its start, which the reply continues.
        if len(reply) == 1 and last.text != reply[0].text and not last.tool_calls:
            reply = (replace(reply[0], content=last.text + reply[0].text),)
        messages = tuple(earlier)
    conversation = described(fields, paired(messages + reply) if reply else messages)
    if served:
        model, at = conversation.model or served.model, len(conversation.messages) - 1
        conversation = replace(conversation, model=model, served={at: served})
    yield conversation


def _is_list(value: Json) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and value.lstrip().startswith("["))


def _response(fields: Fields) -> tuple[tuple[Message, ...], Served | None]:
    """A server's whole answer stays among the fields too, as it may hold more than is read."""
    body = fields.record if _is_answer(fields.record) else fields.get(RESPONSE)
    if isinstance(body, str) and body.startswith('{"') and '"usage"' in body:
        body = unpacked(body)
    if isinstance(body, dict) and isinstance(body.get("body"), dict):
        body = body["body"]
    if isinstance(body, dict) and (_is_answer(body) or "stop_reason" in body):
        wire = OpenAIWire(extensions=False) if "choices" in body else AnthropicWire()
        parsed = wire.parse(body)
        return (parsed.message,), Served(as_name(body.get("model")), parsed.finish, parsed.usage)
    if isinstance(body, dict) and isinstance(body.get("message"), dict):
        return read_messages([body["message"]]), None
    if not body or (isinstance(body, dict) and not body.keys() & {"content", "tool_calls"}):
        return (), None
    fields.take(RESPONSE)
    if isinstance(body, list) and isinstance(body[0], dict) and "role" in body[0]:
        return read_messages(body), None
    said = body if isinstance(body, dict) else {"content": body}
    return read_messages([{"role": "assistant"} | said]), None


def _is_answer(body: Json) -> bool:
    match body:
        case {"choices": [{"message": dict()}, *_]}:
            return True
    return False
