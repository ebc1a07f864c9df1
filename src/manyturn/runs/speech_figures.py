"""What a spoken conversation shows: words that were misheard, and how turns were taken."""

from collections.abc import Sequence

from manyturn.core.episodes import Episode
from manyturn.core.media import Part, media_of
from manyturn.core.messages import TRANSCRIPT, Json, Message
from manyturn.scorers.figures import pooled
from manyturn.scorers.word_errors import comparable_words, word_errors
from manyturn.speech.turns import timed_spans, turn_events

WORD_ERROR_RATE = "word_error_rate"


def speech_figures(episode: Episode) -> dict[str, float]:
    """Nothing for a conversation that was written."""
    return _word_error_rate(episode) | _turn_taking(episode.messages)


def _word_error_rate(episode: Episode) -> dict[str, float]:
    """A transcription is a helper's call about one recording and nothing else."""
    parts = [part for each in episode.messages for part in media_of(each, "audio")]
    if not parts:
        return {}
    heard = {
        _sound(call.messages[0].content[0]): call.reply.text
        for call in episode.calls()
        if call.purpose == "helper" and len(call.messages) == 1
        if isinstance(call.messages[0].content, tuple) and len(call.messages[0].content) == 1
    }
    pairs = [
        (comparable_words(part[TRANSCRIPT]), comparable_words(heard[_sound(part)]))
        for part in parts
        if isinstance(part.get(TRANSCRIPT), str) and _sound(part) in heard
    ]
    errors = sum(word_errors(*pair) for pair in pairs)
    return pooled(WORD_ERROR_RATE, errors, sum(len(said) for said, _ in pairs))


def _sound(part: Part) -> Json:
    match part:
        case {"input_audio": {"data": str(data)}}:
            return data
    return None


def _turn_taking(messages: Sequence[Message]) -> dict[str, float]:
    if (spans := timed_spans(messages)) is None:
        return {}
    events = turn_events(*spans)
    minutes, barge_ins = events.duration / 60, len(events.times_to_stop)
    return (
        pooled("response_latency_s", sum(events.latencies), len(events.latencies))
        | pooled("overlap_rate", events.overlap, events.speech)
        | pooled("interruption_rate", events.interruptions, events.assistant_turns)
        | pooled("pause_takeover_rate", events.takeovers, events.pauses)
        | pooled("barge_in_rate", barge_ins, events.user_turns)
        | pooled("time_to_stop_s", sum(events.times_to_stop), barge_ins)
        | pooled("backchannels_per_min", events.backchannels, minutes)
        | pooled("user_backchannels_per_min", events.user_backchannels, minutes)
    )
