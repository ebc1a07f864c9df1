"""Replies that repeat themselves, or swell, as a conversation goes on. Neither needs an answer."""

import re
from collections.abc import Sequence
from statistics import fmean, linear_regression
from typing import Annotated

from msgspec import Meta

from manyturn.core.episodes import Score
from manyturn.core.interfaces import Scorer
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.scorers.figures import pooled
from manyturn.scorers.instructions.replies import HistoryScorer, replies_by_turn

_PHRASE_WORDS = 4
_COPY_SHARE = 0.8
# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+")


def repetition() -> Scorer:
    """The share of the replies' four-word phrases that the assistant has not used before."""
    return HistoryScorer(_repetition)


def growth(*, limit: Annotated[float, Meta(gt=0)] = 2.0) -> Scorer:
    """The later half of the replies is at most `limit` times as long as the earlier half."""

    def grade(messages: Sequence[Message], task: Task) -> Score:
        lengths = list(map(len, _worded_replies(messages)))
        if not (half := len(lengths) // 2):
            return Score(1.0)
        ratio = fmean(lengths[-half:]) / fmean(lengths[:half])
        slope = linear_regression(range(len(lengths)), lengths).slope
        metrics = {"length_ratio": ratio, "words_added_per_turn": slope}
        return Score(float(ratio <= limit), f"{ratio:.2f} times as long", metrics)

    return HistoryScorer(grade)


def _repetition(messages: Sequence[Message], task: Task) -> Score:
    replies = _worded_replies(messages)
    seen: set[tuple[str, ...]] = set()
    total = echoed = looped = copies = 0
    for words in replies:
        starts = range(max(1, len(words) - _PHRASE_WORDS + 1))  # A shorter reply is one phrase.
        phrases = [tuple(words[at : at + _PHRASE_WORDS]) for at in starts]
        new = [phrase for phrase in phrases if phrase not in seen]
        total += len(phrases)
        echoed += len(phrases) - len(new)
        looped += len(new) - len(set(new))
        copies += len(phrases) - len(new) >= _COPY_SHARE * len(phrases)
        seen.update(new)
    if not total:
        return Score(1.0)
    metrics = {
        **pooled("repeated_across_replies", echoed, total),
        **pooled("repeated_within_reply", looped, total),
        **pooled("copied_replies", copies, len(replies) - 1),
    }
    return Score(len(seen) / total, f"{echoed + looped} of {total} phrases repeated", metrics)


def _worded_replies(messages: Sequence[Message]) -> list[list[str]]:
    return [words for text in replies_by_turn(messages) if (words := _WORD.findall(text.lower()))]
