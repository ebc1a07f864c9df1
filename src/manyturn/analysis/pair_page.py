"""The report of a run of preference pairs, which has no arm to score."""

from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from manyturn.analysis.page import Page, Table, transcript
from manyturn.analysis.phrases import counted, points
from manyturn.core.messages import Json
from manyturn.runs.preferences import Pair, read_pairs, score_of

_LENGTH_BIAS = 0.8
_FEWEST_FOR_BIAS = 20


class PairAnalysis(NamedTuple):
    figures: dict[str, Json]
    page: Page


def analyse_pairs(path: Path) -> PairAnalysis | None:
    sides: dict[str, list[tuple[float, int, int]]] = {"chosen": [], "rejected": []}
    tasks, first = set[str](), None
    for pair in read_pairs(path):
        first = first or pair
        tasks.add(pair.chosen.task.id if pair.chosen.task else "")
        for name, side in zip(sides, (pair.chosen, pair.rejected), strict=True):
            said = [m for m in side.messages[pair.completion(side)] if m.role == "assistant"]
            sides[name].append((score_of(side), len(said), sum(len(m.text) for m in said)))
    if first is None:
        return None
    count = len(sides["chosen"])
    means = {name: [*map(fmean, zip(*rows, strict=True))] for name, rows in sides.items()}
    keys = "score", "replies", "characters"
    figures: dict[str, Json] = {"count": count, "tasks": len(tasks)}
    figures |= {name: dict(zip(keys, row, strict=True)) for name, row in means.items()}
    rows = [[name, points(a), f"{b:.1f}", f"{c:,.0f}"] for name, (a, b, c) in means.items()]
    gaps = [better[2] - worse[2] for better, worse in zip(*sides.values(), strict=True)]
    shares = {"longer": sum(gap > 0 for gap in gaps), "shorter": sum(gap < 0 for gap in gaps)}
    caveats = [
        f"The chosen side is the {word} in {share / count:.0%} of the pairs, so a model may learn "
        "only that."
        for word, share in shares.items()
        if count >= _FEWEST_FOR_BIAS and share >= _LENGTH_BIAS * count
    ]
    held = f"{counted(count, 'preference pair')} of {counted(len(tasks), 'task')}"
    table = Table(["side", "score", "replies with loss", "their characters"], rows)
    return PairAnalysis(figures, _with_example(f"This run holds {held}.", table, caveats, first))


def _with_example(headline: str, table: Table, caveats: list[str], pair: Pair) -> Page:
    shown = [
        transcript(
            name,
            replace(side, messages=side.messages[: pair.completion(side).stop]),
            has_answer=False,
        )
        for name, side in {"chosen": pair.chosen, "rejected": pair.rejected}.items()
    ]
    title = f"A pair, with loss from reply {pair.first_turn + 1} on:"
    return Page(headline, [table], caveats, title, shown)
