"""Tools for a model or a server that has no support for them."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from manyturn.core.calls import Call, Options, Reply
from manyturn.core.interfaces import Model
from manyturn.core.messages import Json, Message
from manyturn.models.calling.markup import certain_words
from manyturn.models.calling.replies import CallReader, call_deltas
from manyturn.models.calling.text_form import in_text_form

_TOOL_SETTINGS = ("tool_choice", "parallel_tool_calls")


def text_tools(inner: Model) -> Model:
    """Describe the tools in the system prompt and read calls from the reply's text."""
    return _TextTools(inner)


class _TextTools:
    def __init__(self, inner: Model) -> None:
        self._inner = inner

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        reader = CallReader.of(messages, options)
        plain = in_text_form(messages, reader.tools if reader else ())
        if options.tools:
            extra = {key: each for key, each in options.extra.items() if key not in _TOOL_SETTINGS}
            options = replace(options, tools=(), extra=extra)
        if reader is None:
            return await self._inner.reply(plain, options)
        stream = _Stream(options.on_piece) if options.on_piece else None
        reply = await self._inner.reply(plain, replace(options, on_piece=stream and stream.add))
        message = reader.read(reply.message)
        if stream:
            await stream.end(message)
        if message is reply.message:
            return reply
        calls = (_ending_in(message, c) if c.reply == reply.message else c for c in reply.calls)
        return replace(reply, message=message, calls=tuple(calls))


def _ending_in(message: Message, call: Call) -> Call:
    finish = "tool_calls" if call.finish == "stop" else call.finish
    return replace(call, reply=message, finish=finish)


class _Stream:
    """Passes words on as they come, and keeps the calls until they are whole."""

    def __init__(self, send: Callable[[dict[str, Json]], Awaitable[None]]) -> None:
        self._send = send
        self._text = self._sent = ""
        self._begun = False

    async def add(self, delta: dict[str, Json]) -> None:
        self._begun = True
        self._text += delta.get("content") or ""
        others = {
            key: value for key, value in delta.items() if key not in ("content", "tool_calls")
        }
        await self._pass_on(certain_words(self._text), others)

    async def end(self, message: Message) -> None:
        if self._begun:  # The caller of a model that does not stream sends the reply itself.
            calls = call_deltas(message)
            await self._pass_on(message.text, {"tool_calls": calls} if calls else {})

    async def _pass_on(self, words: str, delta: dict[str, Json]) -> None:
        if words.startswith(self._sent) and (fresh := words[len(self._sent) :]):
            delta, self._sent = delta | {"content": fresh}, words
        if delta:
            await self._send(delta)
