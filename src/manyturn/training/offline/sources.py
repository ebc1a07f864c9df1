"""The conversations of a file, in the units that a loss takes: single, labelled, or in pairs."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.runs.forks import forked_at
from manyturn.runs.logs import read_conversations
from manyturn.runs.logs.conversation import further_fields
from manyturn.runs.logs.fields import Fields, spelled
from manyturn.runs.preferences import Pair, read_pairs, stored_id

_FORK = re.compile(r"t[1-9]\d{0,5}\.\d+(/t[1-9]\d{0,5}\.\d+)*")
_LABEL = spelled("label")
_VERDICTS = {"true": 1.0, "false": -1.0}
# These may as well name a class or an answer, so they count only where the loss needs labels.
_LOOSE_VERDICTS = {
    **dict.fromkeys(("1", "yes", "good", "desirable"), 1.0),
    **dict.fromkeys(("0", "-1", "no", "bad", "undesirable"), -1.0),
}


class Excerpt(NamedTuple):
    """The turns of an episode that may carry loss. Those before them are context."""

    episode: Episode
    turns: range
    label: float = 0.0
    """1 or -1, if the file says that it is better or worse, good or bad."""


def paired(path: Path, *, segments: bool) -> Iterator[tuple[Excerpt, ...]]:
    return (_sides(pair, segments=segments) for pair in read_pairs(path))


def single(path: Path, *, labelled: bool) -> Iterator[tuple[Excerpt, ...]]:
    """Each conversation, and each side of any pair that was made as one."""
    episodes = read_conversations(path)
    try:
        first = list(islice(episodes, 1))
    except InputError:
        if not _holds_pairs(path):
            raise
        yield from _unpaired(read_pairs(path))
        return
    has_pairs = False
    for episode in chain(first, episodes):
        if stored_id(episode.branch):
            has_pairs = True
        else:
            yield (_excerpt(episode, _VERDICTS | _LOOSE_VERDICTS if labelled else _VERDICTS),)
    if has_pairs:
        yield from _unpaired(each for each in read_pairs(path) if stored_id(each.chosen.branch))


def _unpaired(pairs: Iterable[Pair]) -> Iterator[tuple[Excerpt, ...]]:
    return ((side,) for pair in pairs for side in _sides(pair, segments=False))


def _holds_pairs(path: Path) -> bool:
    try:
        return any(read_pairs(path))
    except InputError:
        return False


def _excerpt(episode: Episode, verdicts: Mapping[str, float]) -> Excerpt:
    turns = range(len(episode.turns))
    if _FORK.fullmatch(episode.branch):  # The turns that it shares are its parent's to teach.
        return Excerpt(episode, turns[forked_at(episode.branch) :])
    for fields, span in zip(further_fields(episode), (turns[-1:], turns), strict=True):
        given = Fields(fields).get(_LABEL) if isinstance(fields, dict) else None
        word = str(given).strip().lower().removesuffix(".0")
        if episode.score is None and (label := verdicts.get(word)):
            return Excerpt(episode, span, label)
    return Excerpt(episode, turns)


def _sides(pair: Pair, *, segments: bool) -> tuple[Excerpt, ...]:
    episodes = pair.chosen, pair.rejected
    spans = [range(pair.first_turn, len(each.turns))[: pair.turns] for each in episodes]
    if segments:
        spans = [span[: min(map(len, spans))] for span in spans]
    return tuple(map(Excerpt, episodes, spans, (1.0, -1.0)))
