"""The turn-level figures of a run, as charts that the page draws without knowing what they are."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from manyturn.analysis.arms import ArmResult
from manyturn.analysis.turns import NEVER, THIRDS, Curve, Points
from manyturn.core.messages import Json
from manyturn.stats.curves import Point

_THIRDS = dict(enumerate(THIRDS, 1))


class _Chart(NamedTuple):
    title: str
    note: str
    axis: str
    points: Callable[[ArmResult], Curve | Points | None]
    unit: str = "points"
    """`points` and `share` run from 0 to 1; `number` is anything."""
    bars: bool = False
    names: dict[int, str] = {}


def _survival(arm: ArmResult) -> Points | None:
    if not (curve := arm.figures.get("survival")):
        return None
    rows = zip(curve["by_turn"], curve["intervals"], curve["at_risk"], strict=True)
    return tuple(Point(turn, *row) for turn, row in enumerate(rows, 1))


def _first_attempts(arm: ArmResult) -> Points | None:
    points = arm.turns.score_by_first_attempt or ()
    total = sum(each.episodes for each in points)
    return tuple(Point(each.at, each.episodes / total, None, each.episodes) for each in points)


_CHARTS = (
    _Chart(
        "Score by turn",
        "Each reply, graded as if it were the last",
        "turn",
        lambda arm: arm.turns.score_by_turn,
    ),
    _Chart("Survival", "Conversations with no failure so far", "turn", _survival, "share"),
    _Chart(
        "Score by length",
        "By the task's number of shards or written turns",
        "length",
        lambda arm: arm.turns.score_by_length,
    ),
    _Chart(
        "Length of replies",
        "Characters a reply",
        "turn",
        lambda arm: arm.turns.reply_chars,
        "number",
    ),
    _Chart(
        "First attempt",
        "The first turn that held an answer",
        "turn",
        _first_attempts,
        "share",
        bars=True,
        names={NEVER: "never"},
    ),
    _Chart(
        "Score by first attempt",
        "What came of answering early or late",
        "turn",
        lambda arm: arm.turns.score_by_first_attempt,
        bars=True,
        names={NEVER: "never"},
    ),
    _Chart(
        "Score by position",
        "By where among the shards the answer is stated",
        "",
        lambda arm: arm.turns.score_by_position,
        bars=True,
        names=_THIRDS,
    ),
    _Chart(
        "Dropped facts",
        "Of the facts stated there, in episodes that dropped one",
        "",
        lambda arm: arm.turns.dropped_by_position,
        "share",
        bars=True,
        names=_THIRDS,
    ),
    _Chart(
        "Drift",
        "Nats a token from the same model with the request restated",
        "turn",
        lambda arm: arm.turns.drift,
        "number",
    ),
)


def turn_charts(arms: Sequence[ArmResult]) -> Iterator[dict[str, Json]]:
    """Those with two places or more: a lone bar or dot only repeats a figure."""
    for chart in _CHARTS:
        by_arm = {
            index: points
            for index, found in enumerate(map(chart.points, arms))
            if (points := found.points if isinstance(found, Curve) else found)
        }
        if len({point.at for points in by_arm.values() for point in points}) > 1:
            series = [{"arm": at, "points": list(map(_numbers, own))} for at, own in by_arm.items()]
            words = {name: value for name, value in chart._asdict().items() if name != "points"}
            yield words | {"series": series}


def _numbers(point: Point) -> list[float | None]:
    return [point.at, point.value, *(point.interval or (None, None)), point.episodes]
