"""What `blame` keeps in a run for each failed episode, and the summary by kind.

The forks themselves are not kept as episodes, so no report, export or training job can mistake
them for results. The one that is worth reading, a successful replay, is part of the finding.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from manyturn.core.episodes import SUCCESS
from manyturn.core.messages import Message
from manyturn.core.specs import spec_name, split_outside_brackets
from manyturn.runs.findings import finding_at, kinds_in, read_findings
from manyturn.runs.store import Slot

BLAME = "blame-v1"


class Point(Struct, frozen=True):
    """The chance of success just before one reply. A long episode lacks points for some."""

    turn: int
    """Counts the model's replies from 1: the reply is `episode.turns[turn - 1]`."""
    successes: int
    tries: int
    chance: float
    interval: tuple[float, float]


class Fact(Struct, frozen=True):
    """The one fact whose restating mended the episode."""

    index: int
    """From 0, among the task's shards, or among the user's messages if it has none."""
    of: int
    text: str


class Replay(Struct, frozen=True):
    """A fork from the blamed turn that succeeded."""

    branch: str
    score: float
    messages: tuple[Message, ...]
    """The reply that took the blamed one's place, and all that followed it."""


class Blame(Struct, frozen=True, omit_defaults=True):
    """Where and why one episode failed."""

    kind: str
    """A key of `KINDS`."""
    evidence: str
    """A sentence that says what was tried, with its counts."""
    curve: tuple[Point, ...] = ()
    """After the last reply the chance is 0, since the episode failed."""
    turn: int | None = None
    """The blamed reply, as `Point.turn`, or `None` where no single reply is to blame."""
    lift: float | None = None
    """The chance before that reply less the chance after it, from fresh forks alone."""
    interval: tuple[float, float] | None = None
    why_no_turn: str = ""
    """A sentence."""
    fact: Fact | None = None
    replay: Replay | None = None
    temperature: float | None = None
    """That of the forks, if it is not the arm's own."""
    success: float = SUCCESS
    """The least score that counted as a success."""
    forks: int = 0
    errors: int = 0
    """Forks that failed for a reason outside the model. They count neither way."""
    calls: int = 0
    """The replies that the forks asked of the model, without those that they share."""
    settings: str = ""
    """A hash of how the command was run. With other settings the episode is blamed anew."""


class Kind(NamedTuple):
    title: str
    remedy: str

    def remedy_under(self, context: str) -> str:
        """Without the strategies that the arm, which failed all the same, already has."""
        links = split_outside_brackets(context, "+")
        tried = tuple(f"--context {spec_name(link)}" for link in links)
        left = (each for each in self.remedy.split("; ") if not each.endswith(tried))
        return "; ".join(left) or "manyturn tune"


KINDS = {
    "beyond_reach": Kind("Cannot do it even in one message", "a stronger model; train distill"),
    "early_answer": Kind(
        "Answered too early and stuck to it", "--context focus; train self-distill"
    ),
    "misled": Kind("Misled by its own earlier replies", "--context focus; train grpo"),
    "superseded_fact": Kind("Used a superseded fact", "--context state; --context rewrite"),
    "dropped_fact": Kind("Dropped a fact", "--context recap; --context merge"),
    "gave_way": Kind("Gave way to pushback", "train grpo; for a rule, --context remind"),
    "out_of_room": Kind("Ran out of context or tokens", "more --max-tokens; --context summary"),
    "slip": Kind("Slipped where it often succeeds", "--context verify; train dpo"),
    "unexplained": Kind("No test explains it", "manyturn tune; more --samples"),
}


class KindCount(NamedTuple):
    """A row of the summary."""

    kind: str
    title: str
    episodes: int
    share: float
    remedy: str


def read_blames(path: Path) -> dict[Slot, Blame]:
    """By the slot of the failed episode. Empty if the run has not been blamed."""
    return read_findings(path, BLAME, Blame)


def blame_at(sql: sqlite3.Connection, slot: Slot) -> Blame | None:
    return finding_at(sql, slot, BLAME, Blame) if kinds_in(sql, BLAME) else None


def count_kinds(kinds: Iterable[str]) -> list[KindCount]:
    """The kinds that occur, the commonest first."""
    counts = Counter(kind if kind in KINDS else "unexplained" for kind in kinds)
    rows = (
        KindCount(kind, title, counts[kind], counts[kind] / counts.total(), remedy)
        for kind, (title, remedy) in KINDS.items()
        if counts[kind]
    )
    return sorted(rows, key=lambda row: -row.episodes)
