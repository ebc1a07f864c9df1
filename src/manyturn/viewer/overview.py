"""The figures of a run's first page. They are those of `manyturn report`."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from msgspec import Struct

from manyturn.analysis.arms import ArmResult
from manyturn.analysis.blaming.findings import BLAME, Blame, count_kinds
from manyturn.analysis.contrasts import Contrast
from manyturn.analysis.page import tables
from manyturn.analysis.phrases import counted
from manyturn.analysis.report import Findings, analyse
from manyturn.analysis.turn_text import turn_sentences
from manyturn.core.episodes import SUCCESS
from manyturn.core.messages import Json
from manyturn.runs import database
from manyturn.runs.findings import findings_in
from manyturn.runs.preferences import TIE, stored_id
from manyturn.viewer.charts import turn_charts

MAX_CHARTED_ARMS = 12
_ARM_KEYS = (
    *("id", "score", "interval", "episodes", "errors", "not_run"),
    *("prompt_tokens", "completion_tokens", "cost_usd"),
)


class _Kind(Struct):
    kind: str


def read_overview(path: Path) -> dict[str, Json]:
    return overview_of(analyse(path), path)


def overview_of(findings: Findings, path: Path) -> dict[str, Json]:
    page, arms = findings.page, findings.arms
    named = [(label, arm.turns) for label, arm in zip(findings.labels, arms, strict=True)]
    figures = [arm.figures for arm in arms]
    return {
        "headline": page.headline if arms else _about_forks(path) or page.headline,
        "caveats": page.caveats,
        "tasks": len({task.id for arm in arms for task in arm.summaries}),
        "arms": [
            {key: arm.figures[key] for key in _ARM_KEYS}
            | {"label": label, "ran": len(arm.ran), "passed": _passed(arm)}
            for label, arm in zip(findings.labels, arms, strict=True)
        ],
        "contrasts": [_contrast(findings, each) for each in findings.contrasts],
        "charts": list(turn_charts(arms[:MAX_CHARTED_ARMS])),
        "charted_arms": min(len(arms), MAX_CHARTED_ARMS),
        "kinds": list(_kinds(path)),
        "remarks": turn_sentences(named),
        "tables": list(tables(figures, findings.labels, ()))[1:] if arms else [],  # After the arms.
        "example": _example(findings),
    }


def _passed(arm: ArmResult) -> int:
    return sum(score >= SUCCESS for score in chain.from_iterable(arm.scores.values()))


def _contrast(findings: Findings, contrast: Contrast) -> dict[str, Json]:
    a, b = findings.arms[contrast.a].scores, findings.arms[contrast.b].scores
    changes = [
        sum(b[after]) / len(b[after]) - sum(a[before]) / len(a[before])
        for before, after in contrast.pairs
    ]
    return contrast.to_dict() | {
        "settled": contrast.settled,
        "worse": sum(change < -TIE for change in changes),
        "better": sum(change > TIE for change in changes),
    }


def _kinds(path: Path) -> Iterator[dict[str, Json]]:
    with database.reading(path) as sql:
        ids = dict(sql.execute("SELECT number, id FROM arms"))
        found = [(ids[slot.arm], each.kind) for slot, each in findings_in(sql, BLAME, _Kind)]
    by_arm: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for arm, kind in found:
        by_arm[kind][arm] += 1
    for row in count_kinds(Blame(kind, "") for _, kind in found):
        yield row._asdict() | {"by_arm": by_arm[row.kind]}


def _example(findings: Findings) -> dict[str, Json] | None:
    """The failure that the report prints, with its twin."""
    if not (places := findings.failure):
        return None
    _, task, repeat = places[0]
    arms = [findings.arms[arm].arm.id for arm, *_ in places]
    return {"task": task.id, "repeat": repeat, "arms": arms}


def _about_forks(path: Path) -> str:
    """A report counts no fork, and a run of `data pairs` holds nothing else."""
    with database.reading(path) as sql:
        branches = [branch for (branch,) in sql.execute("SELECT branch FROM episodes")]
    pairs = set(filter(None, map(stored_id, branches)))
    return f"This run holds {counted(len(pairs), 'preference pair')}." if pairs else ""
