"""Writing a run. Each reply and each episode is committed as it arrives."""

import contextlib
import copy
import logging
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from manyturn.core.calls import Reply
from manyturn.core.episodes import Arm, Episode
from manyturn.core.errors import FatalError
from manyturn.core.tasks import Task
from manyturn.runs import database
from manyturn.runs.packing import Packer, Unpacker, decode, encode
from manyturn.runs.summary import Summary, summarise

log = logging.getLogger("manyturn")


class Slot(NamedTuple):
    """Where an episode belongs: the store's numbers for its task and arm, and its repeat."""

    task: int
    arm: int
    repeat: int
    branch: str = ""


class Origin(NamedTuple):
    """Where the task of an episode came from."""

    source: str
    version: str


@contextlib.contextmanager
def open_store(path: Path, *, private: bool = False) -> Iterator["Store"]:
    """Open or create a run, as its only writer."""
    with database.writing(path, private=private) as connection:
        # Hashes are keys, so each call touches pages all over the file.
        connection.execute("PRAGMA cache_size = -16000")
        connection.execute("PRAGMA wal_autocheckpoint = 8000")
        yield Store(connection, path)


class Store:
    """A run that is open for writing."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection = connection
        self._path = path
        self._packer = Packer(connection)
        self._shelf = ""

    def shelf(self, name: str) -> "Store":
        """The same run, with its replies kept apart under this name."""
        view = copy.copy(self)
        view._shelf = f"{name}:"
        return view

    def owned_by(self, owner: str) -> "Store":
        """The same run, with replies that go when this recorded conversation is erased."""
        view = self.shelf(owner)
        view._packer = Packer(self._connection, owner)
        return view

    def clear_shelves(self, *, before: str) -> None:
        """Delete the replies on each shelf whose name sorts before this one."""
        with self._transaction() as sql:
            sql.execute("DELETE FROM replies WHERE key < ? AND instr(key, ':')", (before,))

    def add_tasks(self, tasks: Mapping[str, Task], source: str, source_ids: Set[str]) -> list[int]:
        """Add tasks by version. They supersede older versions, and any that `source` has lost."""
        ids = {task.id for task in tasks.values()}
        with self._transaction() as sql:
            rows = sql.execute("SELECT version, id, source FROM tasks WHERE current")
            superseded = [
                version
                for version, task_id, origin in rows
                if version not in tasks
                and (task_id in ids or (origin == source and task_id not in source_ids))
            ]
            self._supersede("tasks", "version", superseded)
            sql.executemany(
                "INSERT INTO tasks VALUES (NULL, ?, ?, ?, ?, 1, ?) "
                "ON CONFLICT (version) DO UPDATE SET current = 1, source = excluded.source",
                [
                    (key, task.id, task.cluster, source, self._packer.task(task))
                    for key, task in tasks.items()
                ],
            )
            numbers = dict(sql.execute("SELECT version, number FROM tasks WHERE current"))
        return [numbers[version] for version in tasks]

    def note_other_tasks(self, source: str, source_ids: Set[str]) -> None:
        """Say so if the report will be about more than this source, as when a name is reused."""
        rows = self._connection.execute(
            "SELECT id FROM tasks WHERE current AND source != ?", (source,)
        )
        if others := sum(task_id not in source_ids for (task_id,) in rows):
            log.warning(
                f"{self._path} already holds other tasks ({others:,}), and its report covers them "
                "too. To keep these apart, give another --out."
            )

    def add_arms(self, arms: Sequence[Arm], model_versions: Mapping[str, str]) -> list[int]:
        """Add arms. They supersede those with the same names but other weights or code."""
        ids = {arm.id for arm in arms}
        names = [_names(arm) for arm in arms]
        with self._transaction() as sql:
            rows = sql.execute(
                "SELECT model_version, body FROM arms WHERE current AND model_version != ?",
                (database.LIVE_VERSION,),
            )
            superseded = [
                old.id
                for version, old in ((version, decode(body, Arm)) for version, body in rows)
                if old.id not in ids
                and (_names(old) in names or model_versions.get(old.model, version) != version)
            ]
            self._supersede("arms", "id", superseded)
            sql.executemany(
                "INSERT INTO arms VALUES (NULL, ?, ?, 1, ?) "
                "ON CONFLICT (id) DO UPDATE SET current = 1, body = excluded.body",
                ((arm.id, model_versions[arm.model], encode(arm)) for arm in arms),
            )
            numbers = dict(sql.execute("SELECT id, number FROM arms WHERE current"))
        return [numbers[arm.id] for arm in arms]

    def expect(self, slots: Iterable[Slot]) -> set[Slot]:
        """Mark episodes as due, in place of any that were due before. Returns those done."""
        with self._transaction() as sql:
            sql.execute("DELETE FROM episodes WHERE status = 'pending'")
            sql.executemany(
                "INSERT OR IGNORE INTO episodes VALUES (?, ?, ?, ?, 'pending', NULL, NULL)", slots
            )
            done = "SELECT task, arm, repeat, branch FROM episodes WHERE status = 'done'"
            return set(map(Slot._make, sql.execute(done)))

    def find_reply(self, key: str) -> Reply | None:
        sql, key = self._connection, self._shelf + key
        try:
            row = sql.execute("SELECT body FROM replies WHERE key = ?", (key,)).fetchone()
            return None if row is None else Unpacker(sql).reply(row[0])
        except sqlite3.DatabaseError as error:
            raise self._fatal(error) from error

    def save_replies(self, replies: Mapping[str, Reply]) -> None:
        """Save all of them, by key, or none."""
        with self._transaction() as sql:
            rows = [(self._shelf + key, self._packer.reply(each)) for key, each in replies.items()]
            sql.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)

    def save_episode(self, slot: Slot, episode: Episode, summary: Summary) -> None:
        with self._transaction():
            self._insert_episode(slot, episode, summary)

    def replace_from(self, model: str, episodes: Iterable[tuple[Origin, Episode]]) -> None:
        """Put these episodes in place of this model's arms, and of every arm added since.

        It supersedes no task, so tasks of several sources may share an id.
        """
        with self._transaction() as sql:
            arms = sql.execute("SELECT number, body FROM arms").fetchall()
            if own := [number for number, body in arms if decode(body, Arm).model == model]:
                sql.execute("DELETE FROM episodes WHERE arm >= ?", (min(own),))
                sql.execute("DELETE FROM arms WHERE number >= ?", (min(own),))
            for origin, episode in episodes:
                self._insert_episode(self._slot(origin, episode), episode, summarise(episode))

    @contextlib.contextmanager
    def batch(self) -> Iterator[tuple[sqlite3.Connection, Packer]]:
        """One transaction, for a writer with queries of its own."""
        with self._transaction() as sql:
            yield sql, self._packer

    def _slot(self, origin: Origin, episode: Episode) -> Slot:
        sql, task, arm = self._connection, episode.task, episode.arm
        assert task is not None and arm is not None
        sql.execute(
            "INSERT OR IGNORE INTO tasks VALUES (NULL, ?, ?, ?, ?, 1, ?)",
            (origin.version, task.id, task.cluster, origin.source, self._packer.task(task)),
        )
        sql.execute(
            "INSERT OR IGNORE INTO arms VALUES (NULL, ?, ?, 1, ?)", (arm.id, arm.id, encode(arm))
        )
        task_number, arm_number = sql.execute(
            "SELECT tasks.number, arms.number FROM tasks, arms WHERE version = ? AND arms.id = ?",
            (origin.version, arm.id),
        ).fetchone()
        return Slot(task_number, arm_number, episode.repeat, episode.branch)

    def _insert_episode(self, slot: Slot, episode: Episode, summary: Summary) -> None:
        self._connection.execute(
            "INSERT OR REPLACE INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?)",
            (*slot, episode.status, encode(summary), self._packer.episode(episode)),
        )

    def _supersede(self, table: str, column: str, keys: Sequence[str]) -> None:
        self._connection.executemany(
            f"UPDATE {table} SET current = 0 WHERE {column} = ?", zip(keys)
        )
        if keys:
            log.warning(
                f"{len(keys)} of the {table} in {self._path} changed or went away. Their old "
                "results stay in the file, but are no longer reported."
            )

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._connection:
                yield self._connection
        except sqlite3.DatabaseError as error:
            self._packer.forget()
            raise self._fatal(error) from error
        except BaseException:
            self._packer.forget()
            raise

    def _fatal(self, error: sqlite3.DatabaseError) -> FatalError:
        """Fatal, or `rollout` would take it for the failure of one episode."""
        return FatalError(str(database.explain(error, self._path)))


def _names(arm: Arm) -> tuple[object, ...]:
    return arm.model, arm.protocol, arm.context, arm.settings
