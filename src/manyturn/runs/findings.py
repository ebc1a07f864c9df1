"""What later commands find out about the episodes of a run: verdicts and blame.

A finding is JSON of some `kind`, kept under its episode's `Slot`. Save the episode first: a
finding goes when its episode is replaced or erased, as it would no longer be true.
`reader.read_slots` lists the slots, and `reader.episode_reader` gives the episode in one.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from manyturn.core.messages import Json
from manyturn.runs import database
from manyturn.runs.packing import decode, encode
from manyturn.runs.store import Slot, Store, open_store

T = TypeVar("T")

_SAME_SLOT = "task = {0}.task AND arm = {0}.arm AND repeat = {0}.repeat AND branch = {0}.branch"
_SCHEMA = (
    """CREATE TABLE findings (
        task INTEGER NOT NULL, arm INTEGER NOT NULL, repeat INTEGER NOT NULL, branch TEXT NOT NULL,
        kind TEXT NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (task, arm, repeat, branch, kind)
    )""",
    "CREATE INDEX findings_by_kind ON findings (kind)",
    *(
        f"CREATE TRIGGER findings_after_{name} AFTER {event} ON episodes "
        f"BEGIN DELETE FROM findings WHERE {_SAME_SLOT.format(row)}; END"
        for name, event, row in (
            ("insert", "INSERT", "NEW"),  # Replacing a row fires no trigger on deleting.
            ("update", "UPDATE OF body", "OLD"),
            ("delete", "DELETE", "OLD"),
        )
    ),
)
_CURRENT = """
FROM findings CROSS JOIN tasks ON tasks.number = task CROSS JOIN arms ON arms.number = arm
WHERE tasks.current AND arms.current
"""


def save_findings(run: Path | Store, kind: str, findings: Mapping[Slot, Json]) -> None:
    """Save all of them or none, each in place of its episode's earlier one of this kind."""
    if isinstance(run, Path):
        with database.reading(run), open_store(run) as store:  # The first refuses a missing run.
            return save_findings(store, kind, findings)
    with run.batch() as (sql, _):
        if not _has_table(sql):
            sql.execute("BEGIN")  # Python opens none for these, and a crash must not part them.
            for statement in _SCHEMA:
                sql.execute(statement)
        sql.executemany(
            "INSERT OR REPLACE INTO findings VALUES (?, ?, ?, ?, ?, ?)",
            ((*slot, kind, encode(finding)) for slot, finding in findings.items()),
        )
    return None


def drop_findings(store: Store, kind: str, slots: Iterable[Slot]) -> None:
    with store.batch() as (sql, _):
        if _has_table(sql):
            query = "DELETE FROM findings WHERE (task, arm, repeat, branch, kind) = (?, ?, ?, ?, ?)"
            sql.executemany(query, ((*slot, kind) for slot in slots))


def read_findings(path: Path, kind: str, shape: Any = Any) -> dict[Slot, Json]:
    """Those of current tasks and arms, in order, as JSON or as the msgspec type `shape`."""
    with database.reading(path) as sql:
        return dict(findings_in(sql, kind, shape))


def findings_in(sql: sqlite3.Connection, kind: str, shape: type[T]) -> Iterator[tuple[Slot, T]]:
    if _has_table(sql):
        columns = "task, arm, repeat, branch, findings.body"
        query = f"SELECT {columns} {_CURRENT} AND kind = ? ORDER BY 1, 2, 3, 4"
        for *slot, body in sql.execute(query, (kind,)):
            yield Slot(*slot), decode(body, shape)


def finding_at(sql: sqlite3.Connection, slot: Slot, kind: str, shape: type[T]) -> T | None:
    """One finding, of a kind that `kinds_in` listed."""
    query = "SELECT body FROM findings WHERE (task, arm, repeat, branch, kind) = (?, ?, ?, ?, ?)"
    row = sql.execute(query, (*slot, kind)).fetchone()
    return None if row is None else decode(row[0], shape)


def kinds_in(sql: sqlite3.Connection, prefix: str) -> list[str]:
    """The kinds that begin so, with the one that was last saved to at the end."""
    if not _has_table(sql):
        return []
    rows = sql.execute(
        "SELECT kind FROM findings WHERE kind >= ?1 AND kind < ?1 || char(1114111) "
        "GROUP BY kind ORDER BY max(rowid)",
        (prefix,),
    )
    return [kind for (kind,) in rows]


def _has_table(sql: sqlite3.Connection) -> bool:
    return bool(sql.execute("SELECT 1 FROM sqlite_master WHERE name = 'findings'").fetchone())
