"""OpenTelemetry's GenAI spans, joined into conversations. Each span repeats the history."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.messages import Json, Message
from manyturn.models.http.wire import MALFORMED
from manyturn.runs.logs.conversation import Conversation
from manyturn.runs.logs.fields import Fields, as_name
from manyturn.runs.logs.messages import in_words, paired
from manyturn.runs.logs.readers.gen_ai import Request, read_request
from manyturn.runs.logs.readers.telemetry import Signal, fits, signals
from manyturn.runs.logs.spool import Spool

__all__ = ["Spans", "fits"]

log = logging.getLogger("manyturn")

_CONVERSATION = ("gen_ai.conversation.id", "session.id")
_INFERENCE = ("", "chat", "text_completion", "generate_content")
_CAPTURE = "Capture it with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, or its like."


class Spans:
    """Gathers the spans and log records of all files, as one trace may lie in several."""

    def __init__(self) -> None:
        self._signals = Spool(Signal)
        self._without_text = 0

    def add(self, fields: Fields, place: str) -> None:
        for signal in list(signals(fields, place)):
            if signal.event.startswith("gen_ai.") or any(
                key.startswith("gen_ai.") or key in _CONVERSATION for key in signal.attributes
            ):
                self._signals.add(signal.trace, signal)

    def conversations(self, on_bad: Callable[[str], None]) -> Iterator[Conversation]:
        with (
            contextlib.closing(Spool(Request)) as timed,
            contextlib.closing(Spool(Request)) as threads,
        ):
            for trace in self._signals.groups():
                for request in self._requests(trace, on_bad):
                    timed.add(request.start_s, request)
            found = False
            for key, request in _threaded(timed.in_order()):
                threads.add(key, request)
                found = True
            if self._without_text and not found:
                raise InputError(f"These spans hold no text of any message. {_CAPTURE}")
            if self._without_text:
                log.warning(
                    f"{self._without_text:,} requests have no text, and are left out. {_CAPTURE}"
                )
            for thread in threads.groups():
                yield from _joined(thread)

    def close(self) -> None:
        self._signals.close()

    def _requests(self, trace: Iterable[Signal], on_bad: Callable[[str], None]) -> list[Request]:
        by_span: dict[str, list[Signal]] = defaultdict(list)
        for signal in trace:
            by_span[signal.span or digest(signal.attributes, signal.start_s)].append(signal)
        # The conversation is often named on the agent's span only.
        names = {span: _conversation_of(own) for span, own in by_span.items()}
        shared = set(filter(None, names.values()))
        requests = []
        for span, own in by_span.items():
            try:
                request = read_request(own)
            except MALFORMED as error:
                on_bad(f"{own[0].place}, span {span}: {in_words(error)}")
                continue
            request.conversation = names[span] or (min(shared) if len(shared) == 1 else "")
            if request.sent:
                requests.append(request)
            elif request.model and request.operation in _INFERENCE:
                self._without_text += 1
        # An agent's span repeats what those of its requests say.
        inference = [each for each in requests if each.operation in _INFERENCE]
        return inference or [each for each in requests if each.operation.startswith("invoke")]


def _conversation_of(own: Sequence[Signal]) -> str:
    names = (each.attributes.get(key) for key in _CONVERSATION for each in own)
    return as_name(next((name for name in names if isinstance(name, str | int)), None))


def _threaded(requests: Iterable[Request]) -> Iterator[tuple[str | int, Request]]:
    """Without a conversation's id, a request goes on from the one whose reply it quotes last."""
    waiting: dict[str, list[int]] = {}
    for number, request in enumerate(requests):
        if request.conversation:
            yield request.conversation, request
            continue
        tip = _tip(request.sent)
        thread = waiting[tip].pop() if tip in waiting else number
        if not waiting.get(tip, True):
            del waiting[tip]
        if tip := _tip(request.sent + request.reply):
            waiting.setdefault(tip, []).append(thread)
        yield thread, request


def _tip(messages: Sequence[Message]) -> str:
    """A hash of the talk up to the last reply. Apps change system prompts and drop tool steps."""
    if not (end := _after_last_reply(messages)):
        return ""
    talk = [each for each in messages[:end] if each.role in ("user", "assistant")]
    return digest([_gist(each) for each in talk if not each.tool_calls], _gist(talk[-1]))


def _gist(message: Message) -> Json:
    return [call.name for call in message.tool_calls] or message.text.strip()


def _after_last_reply(messages: Sequence[Message]) -> int:
    return max((at for at, each in enumerate(messages, 1) if each.role == "assistant"), default=0)


def _joined(requests: Iterable[Request]) -> Iterator[Conversation]:
    """One conversation; and another for each side request, or reply that was asked for again."""
    threads: list[Conversation] = []
    for request in requests:
        # A quoted reply is most likely the latest. Without one, the first thread is the main one.
        for at in sorted(range(len(threads)), reverse=bool(_after_last_reply(request.sent))):
            if (messages := _continued(threads[at].messages, request.sent)) is not None:
                break
        else:
            at, messages = len(threads), request.sent
            name = (
                f"{request.conversation}-{at + 1}"
                if at and request.conversation
                else request.conversation
            )
            threads.append(Conversation((), name, request.model, place=request.place))
        messages, thread = messages + request.reply, threads[at]
        served = thread.served | ({len(messages) - 1: request.served} if request.reply else {})
        tools = request.tools or thread.tools
        threads[at] = replace(thread, messages=messages, served=served, tools=tools)
    return (replace(each, messages=paired(each.messages)) for each in threads)


def _continued(known: tuple[Message, ...], sent: tuple[Message, ...]) -> tuple[Message, ...] | None:
    """The known messages with what a request adds to them, or `None` if it does not go on."""
    end, quoted = _after_last_reply(known), _after_last_reply(sent)
    if quoted:
        goes_on = end and _gist(known[end - 1]) == _gist(sent[quoted - 1])
        return known[:end] + sent[quoted:] if goes_on else None
    if [each.text for each in known[: len(sent)]] == [each.text for each in sent]:
        return None if end else sent  # Asked again: for another reply, or after a failure.
    # Where the server keeps the history, a request holds only what is new.
    system = [each for each in sent if each.role == "system"]
    if all(each.text in (old.text for old in known) for each in system):
        return known[: end or None] + tuple(each for each in sent if each.role != "system")
    return None
