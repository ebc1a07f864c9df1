"""The environment `sql`: a question about a small database, to be answered with a query."""

import contextlib
import sqlite3
from collections.abc import Sequence
from random import Random

from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.envs.coding.clauses import CLAUSES, Clause, Theme
from manyturn.envs.generating import Level, Split, task_sets

DATABASES = 2
"""Feedback shows rows of the first only, so a query that spells them out fails on the other."""

_CITIES = ("Oslo", "Lima", "Cairo")
_NAMES = (
    *("Ada", "Alder", "Basil", "Birch", "Cedar", "Clover", "Dale", "Ember", "Fern", "Garnet"),
    *("Hazel", "Iris", "Jade", "Juniper", "Kit", "Laurel", "Maple", "Nova", "Olive", "Pearl"),
    *("Quartz", "Reed", "Sage", "Thistle", "Umber", "Vale", "Willow", "Yarrow", "Zinnia", "Wren"),
)
_OWNERS = ("North", "South", "East", "West", "Central")
_THINGS = 24
_FORMAT = "Reply with one SQLite query in a ```sql block."


def draw(rng: Random, level: Level, split: Split) -> Task | None:
    """One task, or `None` if its rows would let a query pass that leaves out a condition."""
    pool = CLAUSES[split]
    theme = rng.choice(pool.themes)
    blanks = theme._asdict() | _constants(theme, rng)
    ask = rng.choice(pool.lists if level == "easy" else pool.summaries)
    conditions = rng.sample(pool.filters, 1 if level == "easy" else 2)
    conditions += pool.owner_filters if level == "hard" else ()

    def query(kept: Sequence[Clause]) -> str:
        where = " AND ".join(each.sql.format_map(blanks) for each in kept) or "1"
        return ask.sql.format(source=f"FROM {theme.things} WHERE {where}", **blanks)

    schema = (
        "CREATE TABLE {owner}s (id INTEGER, name TEXT, city TEXT, founded INTEGER);\n"
        "CREATE TABLE {things} (id INTEGER, name TEXT, {kind} TEXT, {size} INTEGER, "
        "{extra} INTEGER, {owner}_id INTEGER);"
    ).format_map(blanks)
    rows = [_rows(theme, rng) for _ in range(DATABASES)]
    looser = [query([each for each in conditions if each != left]) for left in conditions]
    right, *others = zip(
        *(_results(schema, tables, [query(conditions), *looser]) for tables in rows), strict=True
    )
    if (
        right in others
        or right[0] == right[1]
        or any(each in ([], [(0,)], [(None,)]) for each in right)
    ):
        return None

    opener = f"```sql\n{schema}\n```\n{ask.says.format_map(blanks)}"
    needs = [
        f"Use only {theme.things} whose {each.says.format_map(blanks)}." for each in conditions
    ]
    return Task(
        "",
        prompt="\n".join([opener, *needs, _FORMAT]),
        shards=(f"{opener} {_FORMAT}", *needs),
        answer=query(conditions),
        scorer="sql",
        meta={"schema": schema, "rows": rows},
        protocol="attempts",
    )


def _constants(theme: Theme, rng: Random) -> dict[str, Json]:
    return {
        "value": rng.choice(theme.kinds),
        "city": rng.choice(_CITIES),
        "letter": rng.choice("aelr"),
        "letters": rng.randint(4, 6),
        "low": rng.randint(13, 22),
        "high": rng.randint(28, 37),
        "year": rng.randint(1995, 2010),
        "many": rng.randint(4, 6),
        "few": rng.randint(2, 4),
    }


def _rows(theme: Theme, rng: Random) -> dict[str, list[list[Json]]]:
    owners = [
        [at, name, rng.choice(_CITIES), rng.randint(1985, 2015)]
        for at, name in enumerate(_OWNERS, 1)
    ]
    things = [
        [
            *(at, name, rng.choice(theme.kinds), rng.randint(10, 40)),
            None if rng.random() < 0.25 else rng.randint(10, 50),
            rng.randint(1, len(owners)),
        ]
        for at, name in enumerate(rng.sample(_NAMES, _THINGS), 1)
    ]
    return {f"{theme.owner}s": owners, theme.things: things}


def _results(schema: str, tables: dict[str, list[list[Json]]], queries: list[str]) -> list[Json]:
    """Only queries made of `clauses` come here, never a model's."""
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript(schema)
        for table, rows in tables.items():
            marks = ", ".join("?" * len(rows[0]))
            database.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
        return [sorted(database.execute(each), key=repr) for each in queries]


tasks = task_sets(
    "sql", "Answer a question with an SQLite query, with feedback from running it.", draw
)
