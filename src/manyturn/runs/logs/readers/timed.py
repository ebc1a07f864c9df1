"""Conversations that say when each side spoke: timed transcripts, and two-channel recordings."""

import re
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from manyturn.core.errors import InputError
from manyturn.core.media_formats import audio_format
from manyturn.core.messages import Json, Message
from manyturn.runs.logs.conversation import Conversation
from manyturn.runs.logs.fields import Fields, as_number, spelled
from manyturn.speech.turns import END, PAUSE_S, START, merged
from manyturn.tasks.formats.values import excerpt

LONGEST_UTTERANCE_S = 600

_STARTS = spelled("start_s start start_time start_seconds begin"), spelled("start_ms start_time_ms")
_ENDS = spelled("end_s end end_time end_seconds stop"), spelled("end_ms end_time_ms")
_LENGTHS = spelled("duration_s duration"), spelled("duration_ms")
TIMES = tuple(name for units in (_STARTS, _ENDS, _LENGTHS) for names in units for name in names)

_CLOCK = re.compile(r"(?:(\d{1,3}):)?(\d{1,3}):([0-5]\d(?:[.,]\d+)?)")


def is_timed(fields: Fields) -> bool:
    has_end = any(map(fields.lists, (*_ENDS, *_LENGTHS)))
    return has_end and any(map(fields.lists, _STARTS))


def start_of(fields: Fields) -> float | None:
    return _seconds(fields, *_STARTS)


def with_times(conversation: Conversation) -> tuple[Conversation, str]:
    """With each message's times under one name, in seconds; or as it was, and why."""
    said = [each for each in conversation.messages if each.role in ("user", "assistant")]
    if not any(each.extra and is_timed(Fields(each.extra)) for each in said):
        return conversation, ""
    messages = list(conversation.messages)
    for at, message in enumerate(messages):
        if message.role not in ("user", "assistant") or (message.tool_calls and not message.text):
            continue
        fields = Fields(message.extra)
        start, end = start_of(fields), _seconds(fields, *_ENDS)
        if end is None and start is not None and (length := _seconds(fields, *_LENGTHS)):
            end = start + length
        if start is None or end is None or start < 0:
            fault = "lacks a start or an end, such as 12.5 or 00:00:12.500"
        elif end < start:
            fault = "ends before it starts"
        elif end - start > LONGEST_UTTERANCE_S:
            fault = f"lasts {end - start:,.0f} s (for milliseconds, write start_ms and end_ms)"
        else:
            messages[at] = replace(message, extra=message.extra | {START: start, END: end})
            continue
        return conversation, f"The message {excerpt(message.text)} {fault}"
    return replace(conversation, messages=tuple(messages)), ""


def _seconds(fields: Fields, in_s: tuple[str, ...], in_ms: tuple[str, ...]) -> float | None:
    if (written := fields.get(in_s)) is not None:
        return _time(written)
    number = as_number(fields.get(in_ms))
    return None if number is None else number / 1000


def _time(written: Json) -> float | None:
    text = str(written).strip()
    if (number := as_number(text.removesuffix("s"))) is not None:
        return number
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def is_recording(path: Path) -> bool:
    """A pipe is none, as a look at its start would use that up."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(64)
    except OSError:
        return False
    # The mark at the start of UTF-16 text, and a column named ID3, look like MP3.
    is_mp3 = (kind := audio_format(head)) == "mp3"
    return path.suffix.lower() == ".mp3" if is_mp3 else kind is not None


def read_recording(path: Path, user_channel: int) -> Conversation:
    """A message for each stretch of speech. Neither its sound nor its words are kept."""
    from manyturn.speech.activity import speaking_spans

    channels = speaking_spans(path)
    if silent := [number for number, spans in enumerate(channels, 1) if not spans]:
        raise InputError(f"No speech was found in channel {silent[0]}. Give both sides of a call.")
    said = sorted(
        (start, end, "user" if number == user_channel else "assistant")
        for number, spans in enumerate(channels, 1)
        for start, end in merged(spans, PAUSE_S)
    )
    messages = tuple(
        Message(role, f"({end - start:.1f} s of speech)", extra={START: start, END: end})
        for start, end, role in said
    )
    name = path.stem.encode(errors="replace").decode()
    return Conversation(messages, name, place=str(path))
