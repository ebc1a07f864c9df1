"""A judge's verdicts as a run keeps them, and how they join the figures of its episodes.

Each rubric's latest verdicts become a metric. In a run that has no score at all, such as one of
imported logs, those of the rubric last used also stand as the scores. The episodes' own rows never
change, so a real score is neither overwritten nor averaged or contrasted with a judge's.
"""

import sqlite3

from msgspec import Struct
from msgspec.structs import replace

from manyturn.core.episodes import Arm, Episode, Score
from manyturn.core.rollout import MAX_TURNS
from manyturn.runs.findings import finding_at, kinds_in
from manyturn.runs.store import Slot
from manyturn.runs.summary import Summary

_PREFIX = "verdict-v1:"


class Mark(Struct, frozen=True, omit_defaults=True):
    """The grade of one reply, of a whole conversation, or of either against another arm's."""

    turn: int
    """Counts the replies from 1; 0 is the whole conversation."""
    score: float | None
    expected: float | None
    """As `score`, but with every answer weighed by its probability."""
    length: int
    """The characters that the assistant wrote, less those of the other arm."""
    said: tuple[str, ...]
    picks: tuple[str, ...] = ()
    """Of a comparison: `A`, `B` or `tie` with this arm shown as A, and then with it as B."""


class Verdict(Struct, frozen=True, omit_defaults=True):
    """What one judge made of one episode by one rubric."""

    judge: str
    """The model and the rubric's name, written as a scorer's spec."""
    marks: tuple[Mark, ...] = ()
    problem: str = ""
    """Why it has no score."""
    tokens: int = 0
    cost_usd: float | None = None

    @property
    def score(self) -> float | None:
        scores = [mark.score for mark in self.marks if mark.score is not None]
        return None if self.problem or not scores else sum(scores) / len(scores)


def verdict_kind(version: str, name: str, against: str = "") -> str:
    """The kind of finding for one judge and rubric, and for one arm to compare with."""
    return f"{_PREFIX}{version}:{against}:{name}"


class Judged:
    """Adds the verdicts of an open run to what is read from it."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql
        self._kinds: dict[str, str] = {}
        self._score_kind = self.scorer = ""
        for kind in kinds_in(sql, _PREFIX):
            _, _, against, name = kind.split(":", 3)
            self._kinds[f"judge:{name}"] = kind
            self._score_kind = self._score_kind if against else kind
        scored = "SELECT 1 FROM episodes WHERE status = 'done' LIMIT 1"
        if self._score_kind and sql.execute(scored).fetchone():
            self._score_kind = ""

    def summary(self, slot: Slot, summary: Summary) -> Summary:
        metrics, score = self._figures(slot)
        if score is not None and summary.unscored:
            summary = replace(summary, score=score, unscored=False, grades=self._grades(slot))
        return replace(summary, metrics=summary.metrics | metrics) if metrics else summary

    def episode(self, slot: Slot, episode: Episode) -> Episode:
        metrics, value = self._figures(slot)
        score = episode.score or (None if value is None else Score(value))
        if score is None or not metrics:
            return episode
        return replace(episode, score=replace(score, metrics=score.metrics | metrics))

    def arm(self, arm: Arm) -> Arm:
        """The arm, saying so if any score that was read is a judge's."""
        if not self.scorer:
            return arm
        return replace(arm, settings=arm.settings | {"scorer": self.scorer})

    def verdicts(self, slot: Slot) -> dict[str, Verdict]:
        """The latest by each rubric, under the name of its metric."""
        kinds = self._kinds.items()
        found = {name: finding_at(self._sql, slot, kind, Verdict) for name, kind in kinds}
        return {name: verdict for name, verdict in found.items() if verdict}

    def _grades(self, slot: Slot) -> tuple[float | None, ...]:
        """Of a judge that graded reply by reply."""
        verdict = finding_at(self._sql, slot, self._score_kind, Verdict)
        marks = {mark.turn: mark.score for mark in verdict.marks} if verdict else {}
        return tuple(map(marks.get, range(1, min(max(marks, default=0), MAX_TURNS) + 1)))

    def _figures(self, slot: Slot) -> tuple[dict[str, float], float | None]:
        metrics: dict[str, float] = {}
        score: float | None = None
        for name, kind in self._kinds.items():
            verdict = finding_at(self._sql, slot, kind, Verdict)
            if verdict is not None and verdict.score is not None:
                metrics[name] = verdict.score
                if kind == self._score_kind:
                    score, self.scorer = verdict.score, verdict.judge
        return metrics, score
