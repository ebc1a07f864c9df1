"""Preference pairs: those that a run stores or implies, and those of a file.

A stored pair is two episodes, whose branches say all that there is to know: `pair-ID/t2+1/chosen`
is the better side of a pair in which one turn carries loss, the second.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from manyturn.core.episodes import Episode
from manyturn.core.hashing import digest
from manyturn.core.messages import Message
from manyturn.runs.database import is_run
from manyturn.runs.preference_files import read_preference_file
from manyturn.runs.reader import read_episodes

TIE = 1e-9

_STORED = re.compile(r"(pair-\w+/t([1-9]\d{0,5})(?:\+([1-9]\d{0,5}))?)/(chosen|rejected)")


@dataclass(frozen=True, slots=True)
class Pair:
    """A better and a worse episode, and the turns of each that carry loss."""

    chosen: Episode
    rejected: Episode
    first_turn: int = 0
    """Counted from 0."""
    turns: int | None = None
    """`None` means all from `first_turn`."""

    def completion(self, episode: Episode) -> slice:
        """Where the turns that carry loss lie in one side's messages."""
        turns, messages = episode.turns[self.first_turn :][: self.turns], episode.messages
        earliest = episode.turns[self.first_turn - 1].position + 1 if self.first_turn else 0
        start = min(turns[0].position, len(messages) - 1)
        for index in reversed(range(earliest, start)):  # An app's own trace is part of its turn.
            if messages[index].tool_calls:
                start = index
            elif messages[index].role != "tool":
                break
        return slice(start, turns[-1].position + 1)

    @property
    def wording(self) -> tuple[str, str]:
        """A hash of each side, as far as its last turn that carries loss."""
        chosen, rejected = (
            wording_of(side.messages[: self.completion(side).stop])
            for side in (self.chosen, self.rejected)
        )
        return chosen, rejected


def wording_of(messages: Iterable[Message]) -> str:
    """A hash of what was said and called, without reasoning, ids of calls or spacing."""
    return digest(
        [
            (
                message.role,
                message.content if isinstance(message.content, tuple) else message.text.split(),
                [(call.name, call.arguments.split()) for call in message.tool_calls],
            )
            for message in messages
        ]
    )


def score_of(episode: Episode) -> float:
    assert episode.score is not None
    return episode.score.value


def read_pairs(path: Path) -> Iterator[Pair]:
    """The pairs of a preference file, or of `data pairs`, or else a run's whole episodes paired."""
    if not is_run(path):
        yield from (Pair(*sides) for sides in read_preference_file(path))
        return
    for episodes in by_task(read_episodes(path)):
        yield from _stored_pairs(episodes)
        seen = set()
        for pair in matched(episodes):
            better, worse = wording = pair.wording
            if not tied(pair) and better != worse and wording not in seen:
                seen.add(wording)
                yield pair


def by_task(episodes: Iterable[Episode]) -> Iterator[list[Episode]]:
    return (list(group) for _, group in groupby(episodes, attrgetter("task")))


def matched(episodes: Sequence[Episode]) -> Iterator[Pair]:
    """One task's best episode with its worst, the second best with the second worst, and so on.

    Models and strategies are compared with each other, and protocols and sets of tools are not.
    """
    groups: dict[tuple[str, str], list[Episode]] = defaultdict(list)
    for episode in episodes:
        if episode.score and episode.turns and episode.arm and not episode.branch:
            groups[episode.arm.protocol, str(episode.arm.settings.get("tools"))].append(episode)
    for group in groups.values():
        group.sort(key=score_of, reverse=True)
        yield from (Pair(group[rank], group[-1 - rank]) for rank in range(len(group) // 2))


def tied(pair: Pair) -> bool:
    return score_of(pair.chosen) - score_of(pair.rejected) <= TIE


def as_stored(pair: Pair, pair_id: str) -> tuple[Episode, Episode]:
    """The two episodes under the branches that make them a pair."""
    name = f"pair-{pair_id}/t{pair.first_turn + 1}{f'+{pair.turns}' if pair.turns else ''}"
    return (
        replace(pair.chosen, branch=f"{name}/chosen"),
        replace(pair.rejected, branch=f"{name}/rejected"),
    )


def stored_id(branch: str) -> str | None:
    """The id of the pair that a branch is a side of."""
    return branch.removeprefix("pair-").partition("/")[0] if _STORED.fullmatch(branch) else None


def _stored_pairs(episodes: Sequence[Episode]) -> Iterator[Pair]:
    sides: dict[tuple[str, int, int | None], dict[str, Episode]] = defaultdict(dict)
    for episode in episodes:
        if (found := _STORED.fullmatch(episode.branch)) and int(found[2]) <= len(episode.turns):
            turns = int(found[3]) if found[3] else None
            sides[found[1], int(found[2]) - 1, turns][found[4]] = episode
    for (_, first_turn, turns), both in sides.items():
        if len(both) == 2:  # A command may have been killed between the two.
            yield Pair(both["chosen"], both["rejected"], first_turn, turns)
