"""The facts that `blame` found dropped, without the replays that it keeps beside them."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from manyturn.analysis.blaming.findings import BLAME, Fact
from manyturn.runs import database
from manyturn.runs.findings import findings_in


class Dropped(NamedTuple):
    task_version: str
    place: int
    """From 1."""
    facts: int


class _Blame(Struct):
    fact: Fact | None = None


def read_dropped(path: Path) -> dict[str, list[Dropped]]:
    """By the id of the arm."""
    dropped = defaultdict(list)
    names = (
        "SELECT arms.id, tasks.version FROM arms, tasks WHERE arms.number = ? AND tasks.number = ?"
    )
    with database.reading(path) as sql:
        for slot, blame in findings_in(sql, BLAME, _Blame):
            if (fact := blame.fact) and not slot.branch and 0 <= fact.index < fact.of:
                arm, version = sql.execute(names, (slot.arm, slot.task)).fetchone()
                dropped[arm].append(Dropped(version, fact.index + 1, fact.of))
    return dict(dropped)
