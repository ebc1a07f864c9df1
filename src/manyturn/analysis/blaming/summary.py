"""The kinds of failure in each arm, as `blame` and `report` show them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from manyturn.analysis.blaming.findings import BLAME, Blame, count_kinds
from manyturn.analysis.page import Table
from manyturn.runs import database
from manyturn.runs.findings import findings_in


class _Kind(Struct):
    kind: str


def blames_by_arm(path: Path) -> dict[str, list[Blame]]:
    """By the id of the arm, and with nothing but their kinds."""
    found = defaultdict(list)
    with database.reading(path) as sql:
        ids = dict(sql.execute("SELECT number, id FROM arms"))
        for slot, each in findings_in(sql, BLAME, _Kind):
            found[ids[slot.arm]].append(Blame(each.kind, ""))
    return dict(found)


def kinds_table(named: Iterable[tuple[str, Sequence[Blame]]]) -> Table:
    """From each arm's label and findings."""
    rows = [
        [f"{label}: {row.title.lower()}", f"{row.episodes:,} of {len(blames):,}", row.remedy]
        for label, blames in named
        for row in count_kinds(blames)
    ]
    return Table(["kind of failure", "blamed", "try next"], rows)
