"""The figures of a run's first page. They are those of `manyturn report`."""

import threading
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from manyturn.analysis.arms import ArmResult
from manyturn.analysis.blaming.findings import count_kinds
from manyturn.analysis.blaming.summary import kinds_by_arm
from manyturn.analysis.contrasts import Contrast
from manyturn.analysis.page import tables
from manyturn.analysis.phrases import counted
from manyturn.analysis.report import Analysis, analyse
from manyturn.analysis.turn_text import turn_sentences
from manyturn.core.episodes import SUCCESS
from manyturn.core.messages import Json
from manyturn.runs import database
from manyturn.runs.preferences import TIE, stored_id
from manyturn.viewer.charts import turn_charts
from manyturn.viewer.sources import stamp

MAX_CHARTED_ARMS = 12
_COSTS = ("prompt_tokens", "completion_tokens", "cost_usd")


class Overviews:
    """Gives a run's page in two stages, from one reading. Any thread may ask."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: tuple[Path, str, Analysis] | None = None

    def glance(self, path: Path) -> dict[str, Json]:
        return _glance(self._analysis(path))

    def whole(self, path: Path) -> dict[str, Json]:
        return overview_of(self._analysis(path), path)

    def _analysis(self, path: Path) -> Analysis:
        with self._lock:
            now = stamp([path])
            if self._latest is None or self._latest[:2] != (path, now):
                self._latest = path, now, analyse(path)
            return self._latest[2]


def _glance(analysis: Analysis) -> dict[str, Json]:
    """The finding, the scores and the contrasts, which take half the time of the whole."""
    return {
        "headline": analysis.headline,
        "tasks": len({task.id for arm in analysis.arms for task in arm.summaries}),
        "arms": list(map(_arm, analysis.arms, analysis.labels)),
        "contrasts": [_contrast(analysis, each) for each in analysis.contrasts],
    }


def overview_of(analysis: Analysis, path: Path) -> dict[str, Json]:
    page, arms, glance = analysis.page, analysis.arms, _glance(analysis)
    named = [(label, arm.turns) for label, arm in zip(analysis.labels, arms, strict=True)]
    figures = [arm.figures for arm in arms]
    for shown, own in zip(glance["arms"], figures, strict=True):
        shown.update({key: own[key] for key in _COSTS})
    return glance | {
        "headline": page.headline if arms else _about_forks(path) or page.headline,
        "caveats": page.caveats,
        "charts": list(turn_charts(arms[:MAX_CHARTED_ARMS])),
        "charted_arms": min(len(arms), MAX_CHARTED_ARMS),
        "kinds": list(_kinds(path)),
        "remarks": turn_sentences(named),
        "tables": list(tables(figures, analysis.labels, ()))[1:] if arms else [],  # After the arms.
        "example": _example(analysis),
    }


def _arm(arm: ArmResult, label: str) -> dict[str, Json]:
    return dict.fromkeys(_COSTS) | {
        "id": arm.arm.id,
        "label": label,
        "score": arm.estimate and arm.estimate.value,
        "interval": arm.estimate and arm.estimate.interval,
        "ran": len(arm.ran),
        "not_run": arm.not_run,
        "errors": arm.errors,
        "episodes": len(arm.scored),
        "passed": sum(score >= SUCCESS for score in chain.from_iterable(arm.scores.values())),
    }


def _contrast(analysis: Analysis, contrast: Contrast) -> dict[str, Json]:
    a, b = analysis.arms[contrast.a].scores, analysis.arms[contrast.b].scores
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
    found = kinds_by_arm(path)
    for row in count_kinds(chain.from_iterable(found.values())):
        yield row._asdict() | {"by_arm": {arm: own.count(row.kind) for arm, own in found.items()}}


def _example(analysis: Analysis) -> dict[str, Json] | None:
    """The failure that the report prints, with its twin."""
    if not (places := analysis.failure):
        return None
    _, task, repeat = places[0]
    arms = [analysis.arms[arm].arm.id for arm, *_ in places]
    return {"task": task.id, "repeat": repeat, "arms": arms}


def _about_forks(path: Path) -> str:
    """A report counts no fork, and a run of `data pairs` holds nothing else."""
    with database.reading(path) as sql:
        branches = [branch for (branch,) in sql.execute("SELECT branch FROM episodes")]
    pairs = set(filter(None, map(stored_id, branches)))
    return f"This run holds {counted(len(pairs), 'preference pair')}." if pairs else ""
