"""Turn-taking figures, from the times at which each side spoke. No word is read."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from manyturn.core.messages import Message

START, END = "start_s", "end_s"
"""In `Message.extra`: when it was spoken, in seconds."""

PAUSE_S = 0.5
"""A shorter silence does not end a stretch of speech."""
LONGEST_PAUSE_S = 2.0
BACKCHANNEL_S = 1.0
CARRIES_ON_S = 0.5


class Span(NamedTuple):
    start: float
    end: float


class Events(NamedTuple):
    """What happened in one conversation. Times are in seconds."""

    latencies: list[float]
    times_to_stop: list[float]
    """One for each time that the user barged in."""
    interruptions: int
    pauses: int
    takeovers: int
    backchannels: int
    user_backchannels: int
    assistant_turns: int
    user_turns: int
    overlap: float
    speech: float
    duration: float


def merged(spans: Iterable[Span], gap: float) -> list[Span]:
    """In order, and joined across silences shorter than `gap`."""
    joined: list[Span] = []
    for span in sorted(spans):
        if joined and span.start - joined[-1].end < gap:
            joined[-1] = Span(joined[-1].start, max(joined[-1].end, span.end))
        else:
            joined.append(span)
    return joined


def timed_spans(messages: Sequence[Message]) -> tuple[list[Span], list[Span]] | None:
    """When the user and the assistant spoke, if both did and all that they said has its times."""
    spans: dict[str, list[Span]] = {"user": [], "assistant": []}
    for message in messages:
        if message.role in spans:
            start, end = message.extra.get(START), message.extra.get(END)
            if isinstance(start, float) and isinstance(end, float) and 0 <= start <= end < 1e12:
                spans[message.role].append(Span(start, end))
            elif message.content:
                return None
    return (spans["user"], spans["assistant"]) if all(spans.values()) else None


def turn_events(user: Sequence[Span], assistant: Sequence[Span]) -> Events:
    user, assistant = merged(user, PAUSE_S), merged(assistant, PAUSE_S)
    asked, answered = _without_backchannels(user, assistant), _without_backchannels(assistant, user)
    latencies, interruptions, takeovers = [], 0, 0
    for earlier, turn in zip([None, *answered], answered, strict=False):
        if not (begun := bisect_left(asked, (turn.start,))):
            continue  # A greeting.
        last, following = asked[begun - 1], asked[begun : begun + 1]
        if turn.start < last.end:
            interruptions += 1
        elif earlier and earlier.end > last.end:
            continue  # It goes on after a pause of its own.
        elif following and following[0].start < min(turn.end, last.end + LONGEST_PAUSE_S):
            takeovers += 1
        else:
            latencies.append(turn.start - last.end)
    left_alone = sum(
        later.start - earlier.end < LONGEST_PAUSE_S
        and not _within(answered, earlier.end)
        and bisect_left(answered, (earlier.end,)) == bisect_left(answered, (later.start,))
        for earlier, later in pairwise(asked)
    )
    anyone = merged([*user, *assistant], 0)
    return Events(
        latencies,
        [cut.end - turn.start for turn in asked if (cut := _within(answered, turn.start))],
        interruptions,
        left_alone + takeovers,
        takeovers,
        len(assistant) - len(answered),
        len(user) - len(asked),
        len(latencies) + interruptions + takeovers,
        _turns(asked, answered),
        max(0.0, _length(user) + _length(assistant) - _length(anyone)),
        _length(anyone),
        anyone[-1].end - anyone[0].start if anyone else 0.0,
    )


def _without_backchannels(own: Sequence[Span], other: Sequence[Span]) -> list[Span]:
    """A back-channel is short, and the other side talks on through it, or around it."""
    floors = merged(other, BACKCHANNEL_S)
    return [
        span
        for span in own
        if span.end - span.start > BACKCHANNEL_S
        or not (floor := _within(floors, span.start))
        or floor.end < span.end + CARRIES_ON_S
    ]


def _turns(own: Sequence[Span], other: Sequence[Span]) -> int:
    """The stretches that begin after the other side has had the floor, or while it has."""
    return sum(
        bool(begun := bisect_left(other, (span.start,)))
        and (earlier is None or other[begun - 1].end > earlier.end)
        for earlier, span in zip([None, *own], own, strict=False)
    )


def _within(spans: Sequence[Span], time: float) -> Span | None:
    begun = bisect_right(spans, (time,))
    return spans[begun - 1] if begun and time < spans[begun - 1].end else None


def _length(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans)
