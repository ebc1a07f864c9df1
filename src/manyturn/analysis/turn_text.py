"""The turn-level figures in words: one small table, and a sentence for each thing that shows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from manyturn import stats
from manyturn.analysis.contrasts import ALPHA
from manyturn.analysis.phrases import MISSING, counted, points, span
from manyturn.analysis.turns import NEVER, THIRDS, Curve, Points, TurnFigures
from manyturn.stats.curves import Point
from manyturn.stats.trends import Trend

MAX_ARMS = 4
MAX_TURNS = 8
_MIN_GROWTH_CHARS = 200
_MIN_GROWTH_SHARE = 0.25
"""From the first turn to the last. Replies that differ by a sentence or two are not news."""

Named = Sequence[tuple[str, TurnFigures]]


def turn_rows(named: Named) -> list[list[str]]:
    """A header and a row for each curve that is worth a look; nothing if there is none."""
    by_arm = filter(None, (list(_curves(*each)) for each in named))
    rows = [row for own in islice(by_arm, MAX_ARMS) for row in own]
    turns = sorted({point.at for _, curve, _ in rows for point in curve.points})
    if len(turns) > MAX_TURNS:
        turns = [turns[(len(turns) - 1) * step // (MAX_TURNS - 1)] for step in range(MAX_TURNS)]
    table = [["by turn", *(f"{turn:,}" for turn in turns)]]
    for name, curve, show in rows:
        cells = {point.at: show(point.value) for point in curve.points}
        table.append([name, *(cells.get(turn, MISSING) for turn in turns)])
    return table if rows else []


def turn_sentences(named: Named) -> list[str]:
    """A paragraph an arm. A trend is stated only if it stands after Holm's correction for all."""
    curves = (each for _, arm in named for each in (arm.score_by_turn, arm.reply_chars, arm.drift))
    trends = [curve.trend for curve in curves if curve and curve.trend]
    adjusted = stats.holm([each.p for each in trends]) if trends else []
    sure = {each for each, p in zip(trends, adjusted, strict=True) if p < ALPHA}
    told = [(label, " ".join(_sentences(arm, sure))) for label, arm in named]
    paragraphs = [f"{label}: {text}" for label, text in told if text]
    if (more := len(paragraphs) - MAX_ARMS) > 0:
        paragraphs[MAX_ARMS:] = [f"--json has these figures for {counted(more, 'more arm')}."]
    return paragraphs


def _sentences(arm: TurnFigures, sure: set[Trend]) -> Iterator[str]:
    if arm.score_by_turn and (trend := arm.score_by_turn.trend):
        if trend in sure:
            yield f"The score {_moves(trend, points, 'points')}."
        else:
            yield (
                f"The score has no clear trend ({points(trend.slope, signed=True)} points a turn, "
                f"95% interval {span(trend.interval, signed=True)})."
            )
    if (curve := arm.reply_chars) and curve.trend in sure and _changes_much(curve):
        first, last = curve.points[0], curve.points[-1]
        yield (
            f"Replies go from {first.value:,.0f} characters at turn {first.at:,} "
            f"to {last.value:,.0f} at turn {last.at:,}."
        )
    if arm.drift and (trend := arm.drift.trend):
        moves = _moves(trend, "{:.3f}".format, "nats") if trend in sure else "has no clear trend"
        yield f"Drift {moves}."
    if arm.early_attempts and arm.score_by_first_attempt:
        yield _attempts(arm.early_attempts, arm.score_by_first_attempt)
    if ends := _apart(arm.score_by_length):
        short, long = sorted(ends, key=lambda point: point.at)
        yield (
            f"Tasks of {counted(short.at, 'part')} score {points(short.value)}, "
            f"and tasks of {long.at:,} score {points(long.value)}."
        )
    if ends := _apart(arm.score_by_position):
        worst, best = ends
        yield (
            f"An answer stated {_where(best)} scores {points(best.value)}, "
            f"and one stated {_where(worst)} {points(worst.value)}."
        )
    if arm.dropped_by_position:
        total = sum(point.episodes for point in arm.dropped_by_position)
        places = (f"{each.value:.0%} of those {_where(each)}" for each in arm.dropped_by_position)
        yield f"Blame found {counted(total, 'dropped fact')}: {', '.join(places)}."
    if arm.noise_floor:
        yield f"Of two runs of one task, just one passes {arm.noise_floor:.0%} of the time."


def _moves(trend: Trend, show: Callable[[float], str], unit: str) -> str:
    low, high = (show(end) for end in sorted(map(abs, trend.interval)))
    verb = "falls" if trend.slope < 0 else "rises"
    return f"{verb} by {show(abs(trend.slope))} {unit} a turn (95% interval {low} to {high})"


def _attempts(early: float, by_first: Points) -> str:
    tried = [point for point in by_first if point.at != NEVER]
    commonest = max(tried, key=lambda point: point.episodes)
    sentence = (
        f"{early:.0%} of conversations hold an answer before the request is complete, "
        f"and the first answer is most often at turn {commonest.at:,}."
    )
    if ends := _apart(tuple(tried)):
        sooner, later = sorted(ends, key=lambda point: point.at)
        sentence += (
            f" Those first answered at turn {sooner.at:,} end on {points(sooner.value)}, "
            f"and at turn {later.at:,} on {points(later.value)}."
        )
    return sentence


def _apart(curve: Points | None) -> tuple[Point, Point] | None:
    """The surely lowest and highest points, if their intervals do not overlap."""
    known = [(point.interval, point) for point in curve or () if point.interval]
    if not known:
        return None
    (_, ceiling), low = min(known, key=lambda each: each[0][1])
    (floor, _), high = max(known, key=lambda each: each[0][0])
    return (low, high) if ceiling < floor else None


def _where(point: Point) -> str:
    third = THIRDS[point.at - 1]
    return f"{'in' if third == 'middle' else 'at'} the {third}"


def _curves(label: str, arm: TurnFigures) -> Iterator[tuple[str, Curve, Callable[[float], str]]]:
    # While a request arrives in pieces, a right reply that is no attempt only echoes a fact.
    if arm.score_by_turn and (arm.score_by_turn.trend or arm.early_attempts):
        yield f"{label}: grade", arm.score_by_turn, points
    if arm.drift:
        yield f"{label}: drift", arm.drift, "{:z.2f}".format


def _changes_much(lengths: Curve) -> bool:
    """And the way that its trend goes: late turns may belong to conversations of another sort."""
    first, last = lengths.points[0].value, lengths.points[-1].value
    change = last - first if lengths.trend and lengths.trend.slope > 0 else first - last
    return change >= max(_MIN_GROWTH_CHARS, _MIN_GROWTH_SHARE * first)
