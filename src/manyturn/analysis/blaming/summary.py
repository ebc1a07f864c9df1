"""The kinds of failure in each arm, as `blame` and `report` show them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from manyturn.analysis.blaming.findings import BLAME, KINDS, count_kinds
from manyturn.analysis.page import Table
from manyturn.core.episodes import Arm
from manyturn.runs import database
from manyturn.runs.findings import findings_in


class _Kind(Struct):
    kind: str


def kinds_by_arm(path: Path) -> dict[str, list[str]]:
    """The kind of each blamed episode, by the id of its arm."""
    found = defaultdict(list)
    with database.reading(path) as sql:
        ids = dict(sql.execute("SELECT number, id FROM arms"))
        for slot, each in findings_in(sql, BLAME, _Kind):
            found[ids[slot.arm]].append(each.kind)
    return dict(found)


def kinds_table(arms: Iterable[tuple[str, Arm, Sequence[str]]]) -> Table:
    """From each arm with its label and the kinds of its failures."""
    rows = [
        [
            f"{label}: {row.title.lower()}",
            f"{row.episodes:,} of {len(kinds):,}",
            KINDS[row.kind].remedy_under(arm.context),
        ]
        for label, arm, kinds in arms
        for row in count_kinds(kinds)
    ]
    return Table(["kind of failure", "blamed", "try next"], rows)
