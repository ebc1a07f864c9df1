"""What happens along the turns of one arm's conversations, from their stored summaries.

`read_results(path)[i].turns` gives an arm's `TurnFigures`; `docs/turns.md` defines each figure.
A turn is a reply to the user, counted from 1: a step that only calls tools is none.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from manyturn.core.episodes import SUCCESS
from manyturn.runs.summary import Summary
from manyturn.stats.curves import Point, Units, means_by
from manyturn.stats.inputs import Floats, Ints, cluster_codes
from manyturn.stats.trends import Trend, equilibrium, trend

Points: TypeAlias = tuple[Point, ...]

NEVER = 0
THIRDS = ("start", "middle", "end")
"""What `Point.at` 1, 2 and 3 mean in a figure about position."""


class Curve(Struct, frozen=True):
    """A value at each turn that has one, over the conversations that got so far."""

    points: Points
    trend: Trend | None = None


class TurnFigures(Struct, frozen=True):
    """`None` is a figure that the data cannot give. Survival is in `ArmResult.figures`."""

    score_by_turn: Curve | None = None
    reply_chars: Curve | None = None
    drift: Curve | None = None
    """In nats a token, from the same model with the request restated."""
    drift_settles_at: float | None = None
    score_by_length: Points | None = None
    """By the task's number of shards or written turns, whatever the protocol made of them."""
    score_by_first_attempt: Points | None = None
    """By the first turn that held an answer, or `NEVER`. `Point.episodes` is the histogram."""
    early_attempts: float | None = None
    """The share of conversations with an answer before their last shard."""
    score_by_position: Points | None = None
    """By the third of the shards in which the answer itself is stated."""
    dropped_by_position: Points | None = None
    """Where `blame` found a fact dropped: of the facts in each third, the share that it was."""
    noise_floor: float | None = None
    """The chance that of two runs of a task, one passes and the other fails."""


def turn_figures(
    tasks: Sequence[Mapping[int, Summary]],
    clusters: Sequence[str],
    dropped: Sequence[tuple[int, int, int]] = (),
    *,
    in_pieces: bool = False,
) -> TurnFigures:
    """From each task's summaries. `dropped` holds a task's index, a fact, and of how many."""
    arm = _Episodes(tasks, clusters)
    scores = arm.each(lambda summary: summary.score)
    pieces = arm.each(lambda summary: summary.pieces)
    attempts = arm.each(lambda summary: summary.first_attempt)
    tried = ~np.isnan(attempts)
    early = ((attempts != NEVER) & (attempts < pieces))[tried]
    drift = arm.along(lambda summary: summary.drift)
    answer_at = arm.each(lambda summary: summary.answer_at)
    return TurnFigures(
        # While a request is still arriving, replies are bound to get better.
        score_by_turn=arm.curve(*arm.along(lambda each: each.grades), tested=not in_pieces),
        reply_chars=arm.curve(*arm.along(lambda summary: summary.chars), shares=False),
        drift=arm.curve(*drift, shares=False),
        drift_settles_at=equilibrium(*drift),
        score_by_length=arm.by(pieces, scores, at_least=2),
        score_by_first_attempt=arm.by(attempts, scores, at_least=1),
        early_attempts=float(early.mean()) if early.size else None,
        score_by_position=arm.by(_third(answer_at, pieces), scores, at_least=2),
        dropped_by_position=_dropped(dropped, arm.clusters),
        noise_floor=_noise_floor(scores, arm.tasks),
    )


class _Episodes:
    """The finished episodes of an arm, as arrays in which NaN marks what is unknown."""

    def __init__(self, tasks: Sequence[Mapping[int, Summary]], clusters: Sequence[str]) -> None:
        ran = list(chain.from_iterable(repeats.values() for repeats in tasks))
        finished = [each.score is not None or each.unscored for each in ran]
        self._summaries = [each for each, kept in zip(ran, finished, strict=True) if kept]
        owners = np.repeat(np.arange(len(tasks)), np.fromiter(map(len, tasks), np.intp))
        self.tasks = owners[np.array(finished, bool)]
        self.clusters = cluster_codes(clusters, len(tasks))

    def each(self, value: Callable[[Summary], float | None]) -> Floats:
        return np.array(list(map(value, self._summaries)), np.float64)

    def along(
        self, series: Callable[[Summary], Sequence[float | None]]
    ) -> tuple[Floats, Ints, Ints]:
        """Every known value of a turn, with that turn and its episode."""
        rows = list(map(series, self._summaries))
        lengths = np.fromiter(map(len, rows), np.intp)
        values = np.array(list(chain.from_iterable(rows)), np.float64)
        episodes = np.repeat(np.arange(len(rows)), lengths)
        turns = np.arange(1, values.size + 1) - (np.cumsum(lengths) - lengths)[episodes]
        known = ~np.isnan(values)
        return values[known], turns[known], episodes[known]

    def curve(
        self, values: Floats, turns: Ints, episodes: Ints, shares: bool = True, tested: bool = True
    ) -> Curve | None:
        if not values.size or turns.min() == turns.max():
            return None
        tasks = self.tasks[episodes]
        points = means_by(turns, values, Units(tasks, self.clusters), shares=shares)
        return Curve(
            points, trend(values, turns, episodes, self.clusters[tasks]) if tested else None
        )

    def by(self, keys: Floats, scores: Floats, *, at_least: int) -> Points | None:
        known = ~np.isnan(keys + scores)
        groups = keys[known].astype(np.intp)
        if np.unique(groups).size < at_least:
            return None
        return means_by(groups, scores[known], Units(self.tasks[known], self.clusters))


def _third(place: Floats, count: Floats) -> Floats:
    """1, 2 or 3, for a place that is counted from 1."""
    return np.floor(len(THIRDS) * (place - 0.5) / count) + 1


def _dropped(dropped: Sequence[tuple[int, int, int]], clusters: Ints) -> Points | None:
    """The thirds of 4 facts hold 1, 2 and 1, so plain counts would put the fault in the middle."""
    facts = [
        (task, place, count, place == lost)
        for task, lost, count in dropped
        for place in range(1, count + 1)
        if count > 1
    ]
    if not facts:
        return None
    tasks, places, counts, hits = np.array(facts).T
    thirds = _third(places, counts).astype(np.intp)
    shares = means_by(thirds, hits.astype(np.float64), Units(tasks, clusters))
    return tuple(replace(each, episodes=int(hits[thirds == each.at].sum())) for each in shares)


def _noise_floor(scores: Floats, tasks: Ints) -> float | None:
    """`stats.noise_floor` of passing, for all the repeated tasks at once."""
    known = ~np.isnan(scores)
    runs = np.bincount(tasks[known])
    passes = np.bincount(tasks[known], scores[known] >= SUCCESS)[runs > 1]
    runs = runs[runs > 1]
    return float((2 * passes * (runs - passes) / (runs * (runs - 1))).mean()) if runs.size else None
