"""Runs a query and the reference on each of a task's databases, and compares their rows."""

from __future__ import annotations

import sqlite3
from collections import Counter

from .channel import Channel, allow_cpu

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Rows = list[tuple[Any, ...]]

MAX_ROWS = 100_000
SHOWN_ROWS, SHOWN_CHARS = 5, 200

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)


def main(host: Channel) -> None:
    host.send("ready")
    job = host.receive()
    allow_cpu(job["seconds"])
    databases = [_database(job["schema"], tables) for tables in job["rows"]]
    references = [_expected(each, job["reference"], job["sorted_until"]) for each in databases]
    host.send("prepared")
    allow_cpu(job["seconds"])
    results = []
    for database in databases:
        try:
            results.append(_rows(database, job["query"]))
        except (sqlite3.Error, sqlite3.Warning, MemoryError, ValueError) as error:
            # A message can quote data, and only the first database may be seen.
            text = "It fails on other data." if results else str(error) or "Out of memory."
            host.send({"error": text[:SHOWN_CHARS]})
            return
    pairs = list(zip(results, references, strict=True))
    rows = results[0][1]
    host.send(
        {
            "right": all(_agree(result, *wanted) for result, wanted in pairs),
            "overlap": sum(_overlap(result[1], wanted[0][1]) for result, wanted in pairs)
            / len(pairs),
            "count": len(rows),
            "shown": [repr(row)[:SHOWN_CHARS] for row in rows[:SHOWN_ROWS]],
        }
    )


def _database(schema: str, tables: dict[str, list[Any]]) -> sqlite3.Connection:
    database = sqlite3.connect(":memory:")
    database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    database.executescript(schema)
    for table, rows in tables.items():
        for row in rows:
            named = isinstance(row, dict)
            columns = f"({', '.join(map(_quoted, row))})" if named else ""
            marks = ", ".join("?" * len(row))
            values = list(row.values()) if named else row
            database.execute(f"INSERT INTO {_quoted(table)} {columns} VALUES ({marks})", values)
    database.commit()
    database.execute("PRAGMA query_only = ON")
    database.set_authorizer(_only_reading)
    return database


def _only_reading(action: int, table: str | None, *_: str | None) -> int:
    # Table-valued functions such as json_each ask to update the schema table, and never do.
    virtual = action == sqlite3.SQLITE_UPDATE and table == "sqlite_master"
    allowed = action in (*_READING, sqlite3.SQLITE_RECURSIVE) or virtual
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _rows(database: sqlite3.Connection, query: str) -> tuple[int, Rows]:
    """The number of columns, and the rows without the noise of floating point."""
    cursor = database.execute(query)
    rows = cursor.fetchmany(MAX_ROWS + 1)
    if len(rows) > MAX_ROWS:
        raise ValueError(f"It gives more than {MAX_ROWS:,} rows.")
    return len(cursor.description or ()), [tuple(map(_rounded, row)) for row in rows]


def _expected(
    database: sqlite3.Connection, query: str, sorted_until: int | None
) -> list[tuple[int, Rows]]:
    """The reference's result; if it sorts, also with its ties broken one way and the other."""
    results = [_rows(database, query)]
    for direction in ("ASC", "DESC") if sorted_until else ():
        keys = "".join(f", {column + 1} {direction}" for column in range(results[0][0]))
        results.append(_rows(database, f"{query[:sorted_until]}{keys} {query[sorted_until:]}"))
    return results


def _rounded(value: Any) -> Any:
    is_fraction = isinstance(value, float) and not value.is_integer()
    return float(f"{value:.10g}") if is_fraction else value


def _agree(result: tuple[int, Rows], wanted: tuple[int, Rows], *orders: tuple[int, Rows]) -> bool:
    if result[0] != wanted[0] or Counter(result[1]) != Counter(wanted[1]):
        return False
    if not orders:
        return True
    rising, falling = orders[0][1], orders[1][1]
    # Where both have given the same rows so far, a tie has ended, and the result must be level.
    return _level(rising, falling) <= _level(wanted[1], result[1])


def _level(one: Rows, other: Rows) -> set[int]:
    """The places up to which both hold the same rows."""
    places = set()
    surplus: dict[tuple[Any, ...], int] = {}
    for place, pair in enumerate(zip(one, other, strict=False)):
        for row, change in zip(pair, (1, -1), strict=True):
            if count := surplus.pop(row, 0) + change:
                surplus[row] = count
        if not surplus:
            places.add(place)
    return places


def _overlap(rows: Rows, wanted: Rows) -> float:
    """The F1 of two bags of rows."""
    shared = (Counter(rows) & Counter(wanted)).total()
    return 2 * shared / (len(rows) + len(wanted)) if rows or wanted else 0.0
