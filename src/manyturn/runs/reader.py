"""Reading a run. It runs nothing that the file names, and holds no lock between calls."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from manyturn.core.episodes import Arm, Episode
from manyturn.core.tasks import Task
from manyturn.runs import database
from manyturn.runs.packing import Unpacker, decode
from manyturn.runs.summary import Summary

_PAGE = 100
# CROSS JOIN fixes the order of the loops, so that rows come in the order of the primary key.
_CURRENT = """
FROM episodes CROSS JOIN tasks ON tasks.number = task CROSS JOIN arms ON arms.number = arm
WHERE tasks.current AND arms.current
"""
_EPISODES = f"""
SELECT task, arm, repeat, branch, episodes.body, tasks.body, arms.body {_CURRENT}
AND status != 'pending'
"""


class TaskRef(NamedTuple):
    """A task without its text."""

    id: str
    version: str
    cluster: str | None


@dataclass(slots=True)
class ArmRecord:
    """What a run holds for one arm, without the conversations. Forks are left out."""

    arm: Arm
    summaries: dict[TaskRef, dict[int, Summary]] = field(default_factory=dict)
    """By task, then by repeat."""
    not_run: int = 0


def read_arms(path: Path) -> list[ArmRecord]:
    """The figures of every episode, by arm, in the order in which the arms were added."""
    with database.reading(path) as sql:
        sql.execute("BEGIN")
        arms = sql.execute("SELECT number, body FROM arms WHERE current ORDER BY number")
        records = {number: ArmRecord(decode(body, Arm)) for number, body in arms}
        tasks = sql.execute("SELECT number, id, version, cluster FROM tasks WHERE current")
        refs = {number: TaskRef(*columns) for number, *columns in tasks}
        for task, arm, repeat, summary in sql.execute(
            f"SELECT task, arm, repeat, summary {_CURRENT} AND branch = '' ORDER BY 1, 2, 3"
        ):
            if summary is None:
                records[arm].not_run += 1
            else:
                records[arm].summaries.setdefault(refs[task], {})[repeat] = decode(summary, Summary)
    return [record for record in records.values() if record.summaries or record.not_run]


def read_stored_tasks(path: Path) -> list[Task]:
    """Every task that the run holds, in each of its versions."""
    with database.reading(path) as sql:
        return [decode(body, Task) for (body,) in sql.execute("SELECT body FROM tasks")]


def read_episodes(path: Path) -> Iterator[Episode]:
    """Every episode that ran, scored or not, task by task."""
    after: tuple[object, ...] = (-1, -1, -1, "")
    with database.reading(path) as sql:
        while rows := sql.execute(
            f"{_EPISODES} AND (task, arm, repeat, branch) > (?, ?, ?, ?) "
            f"ORDER BY 1, 2, 3, 4 LIMIT {_PAGE}",
            after,
        ).fetchall():
            after = rows[-1][:4]
            for row in rows:
                try:
                    yield _episode(sql, *row[2:])
                except sqlite3.DatabaseError:
                    # No damage, if a proxy has erased the conversation since the page was read.
                    still_there = "SELECT 1 FROM tasks WHERE number = ? AND body = ?"
                    if sql.execute(still_there, (row[0], row[5])).fetchone():
                        raise


def read_episode(path: Path, arm: Arm, task: TaskRef, repeat: int) -> Episode:
    """One episode that `read_arms` listed."""
    with database.reading(path) as sql:
        row = sql.execute(
            f"{_EPISODES} AND task = (SELECT number FROM tasks WHERE version = ?) "
            "AND arms.id = ? AND repeat = ? AND branch = ''",
            (task.version, arm.id, repeat),
        ).fetchone()
        return _episode(sql, *row[2:])


def _episode(
    sql: sqlite3.Connection, repeat: int, branch: str, body: bytes, task: bytes, arm: bytes
) -> Episode:
    episode = Unpacker(sql).episode(body)
    return replace(
        episode, task=decode(task, Task), arm=decode(arm, Arm), repeat=repeat, branch=branch
    )
