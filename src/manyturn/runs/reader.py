"""Reading a run. It runs nothing that the file names, and holds no lock between calls."""

import contextlib
import logging
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from manyturn.core.episodes import Arm, Episode
from manyturn.core.errors import InputError
from manyturn.core.tasks import Task
from manyturn.runs import database
from manyturn.runs.packing import Unpacker, decode
from manyturn.runs.store import Slot
from manyturn.runs.summary import Summary
from manyturn.runs.verdicts import Judged

log = logging.getLogger("manyturn")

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
_IN_SLOT = f"{_EPISODES} AND (task, arm, repeat, branch) = (?, ?, ?, ?)"


class TaskRef(NamedTuple):
    """A task without its text."""

    id: str
    version: str
    cluster: str | None


class Place(NamedTuple):
    """What is known of a stored episode without reading its conversation."""

    task: TaskRef
    arm: Arm
    summary: Summary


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
        judged = Judged(sql)
        for task, arm, repeat, body in sql.execute(
            f"SELECT task, arm, repeat, summary {_CURRENT} AND branch = '' ORDER BY 1, 2, 3"
        ):
            if body is None:
                records[arm].not_run += 1
            else:
                summary = judged.summary(Slot(task, arm, repeat), decode(body, Summary))
                records[arm].summaries.setdefault(refs[task], {})[repeat] = summary
    if judged.scorer:
        log.warning(f"{path} has no scores of its own. Those shown are from {judged.scorer}")
    for record in records.values():
        record.arm = judged.arm(record.arm)
    return [record for record in records.values() if record.summaries or record.not_run]


def read_slots(path: Path) -> dict[Slot, Place]:
    """Every episode that ran, forks too, task by task, with its figures as they were stored."""
    with database.reading(path) as sql:
        sql.execute("BEGIN")
        rows = sql.execute("SELECT number, body FROM arms WHERE current")
        arms = {number: decode(body, Arm) for number, body in rows}
        return {
            Slot(*row[:4]): Place(TaskRef(*row[4:7]), arms[row[1]], decode(row[7], Summary))
            for row in sql.execute(
                f"SELECT task, arm, repeat, branch, tasks.id, version, cluster, summary {_CURRENT} "
                "AND status != 'pending' ORDER BY 1, 2, 3, 4"
            )
        }


@contextlib.contextmanager
def episode_reader(path: Path) -> Iterator[Callable[[Slot], Episode]]:
    """A function that gives the episode in a slot that `read_slots` listed."""
    with database.reading(path) as sql:
        judged = Judged(sql)

        def read(slot: Slot) -> Episode:
            with database.explained(path):  # Or a run that the caller writes would get the blame.
                return _episode(sql, judged, _listed(sql.execute(_IN_SLOT, slot), path))

        yield read


def episode_at(sql: sqlite3.Connection, judged: Judged, slot: Slot) -> Episode | None:
    """For a reader with queries of its own. `None` if the slot is empty or superseded."""
    rows = sql.execute(_IN_SLOT, slot).fetchall()
    return _episode(sql, judged, rows[0]) if rows else None


def read_stored_tasks(path: Path) -> list[Task]:
    """Every task that the run holds, in each of its versions."""
    with database.reading(path) as sql:
        return [Unpacker(sql).task(body) for (body,) in sql.execute("SELECT body FROM tasks")]


def read_episodes(path: Path) -> Iterator[Episode]:
    """Every episode that ran, scored or not, task by task."""
    after: tuple[object, ...] = (-1, -1, -1, "")
    with database.reading(path) as sql:
        judged = Judged(sql)
        while rows := sql.execute(
            f"{_EPISODES} AND (task, arm, repeat, branch) > (?, ?, ?, ?) "
            f"ORDER BY 1, 2, 3, 4 LIMIT {_PAGE}",
            after,
        ).fetchall():
            after = rows[-1][:4]
            for row in rows:
                try:
                    yield _episode(sql, judged, row)
                except sqlite3.DatabaseError:
                    # No damage, if a proxy has erased the conversation since the page was read.
                    still_there = "SELECT 1 FROM tasks WHERE number = ? AND body = ?"
                    if sql.execute(still_there, (row[0], row[5])).fetchone():
                        raise


def read_episode(path: Path, arm: Arm, task: TaskRef, repeat: int) -> Episode:
    """One episode that `read_arms` listed."""
    with database.reading(path) as sql:
        found = sql.execute(
            f"{_EPISODES} AND task = (SELECT number FROM tasks WHERE version = ?) "
            "AND arms.id = ? AND repeat = ? AND branch = ''",
            (task.version, arm.id, repeat),
        )
        return _episode(sql, Judged(sql), _listed(found, path))


def _listed(found: sqlite3.Cursor, path: Path) -> tuple[Any, ...]:
    if not (rows := found.fetchall()):
        raise InputError(
            f"{path} lacks an episode that it listed. If another process was changing it, "
            "try again. If not, it is damaged: restore it from a copy."
        )
    return tuple(rows[0])


def _episode(sql: sqlite3.Connection, judged: Judged, row: tuple[Any, ...]) -> Episode:
    slot, (body, task, arm) = Slot(*row[:4]), row[4:]
    return replace(
        judged.episode(slot, Unpacker(sql).episode(body)),
        task=Unpacker(sql).task(task),
        arm=decode(arm, Arm),
        repeat=slot.repeat,
        branch=slot.branch,
    )
