"""Live conversations in a run: episodes that grow by a turn at a time, and can be erased."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

from manyturn.core.episodes import Arm, Ending, Episode, Turn
from manyturn.core.errors import FatalError, InputError
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.runs import database
from manyturn.runs.packing import Packer, decode, encode
from manyturn.runs.summary import Summary, joined, summarise

LIVE = "live"
"""The protocol of a recorded arm, and the reason in its episodes' endings."""

_ENDING = Ending("terminated", LIVE)


class Conversation(NamedTuple):
    """A row of `conversations`."""

    number: int
    task: int | None

    @property
    def kept(self) -> bool:
        """Whether it is in the sample."""
        return self.task is not None


@contextlib.contextmanager
def open_conversations(path: Path, arm: Arm) -> Iterator["Conversations"]:
    """Open or create a recording, as its only writer. Only its owner can read it."""
    with database.writing(path, private=True, check=_refuse_evaluation) as connection:
        yield Conversations(connection, path, arm)


def _refuse_evaluation(connection: sqlite3.Connection, path: Path) -> None:
    versions = {version for (version,) in connection.execute("SELECT model_version FROM arms")}
    if versions and database.LIVE_VERSION not in versions:
        raise InputError(f"{path} holds an evaluation. Record to another file.")


class Conversations:
    """Each conversation is one task with one episode, and shares no message with another."""

    def __init__(self, connection: sqlite3.Connection, path: Path, arm: Arm) -> None:
        self.arm = arm
        self._connection, self._path = connection, path
        self._has_traces = True  # An earlier process may have been killed while it erased.
        connection.execute("PRAGMA secure_delete = ON")
        with self._transaction() as sql:
            row = arm.id, database.LIVE_VERSION, encode(arm)
            sql.execute("INSERT OR IGNORE INTO arms VALUES (NULL, ?, ?, 1, ?)", row)
            (self._arm,) = sql.execute("SELECT number FROM arms WHERE id = ?", (arm.id,)).fetchone()

    def find(self, tips: Sequence[str]) -> Conversation | None:
        """The latest conversation that stands at the first of these tips that any stands at."""
        query = "SELECT number, task FROM conversations WHERE tip = ? ORDER BY updated DESC LIMIT 1"
        with self._transaction() as sql:
            rows = (sql.execute(query, (tip,)).fetchone() for tip in tips)
            return next((Conversation(*row) for row in rows if row), None)

    def pass_over(self, conversation: Conversation | None, tip: str) -> None:
        """Note where a conversation stands that is not in the sample, so that it stays out."""
        with self._transaction():
            self._move(conversation, None, tip)

    def extend(
        self, conversation: Conversation | None, tip: str, messages: tuple[Message, ...], turn: Turn
    ) -> None:
        """Add a turn to a conversation, or start one. `messages` is the whole transcript."""
        episode, task = Episode(messages, (turn,), _ENDING), conversation and conversation.task
        summary = summarise(episode)
        with self._transaction() as sql:
            if task is None:
                name = token_hex(8)
                task, body = self._add_task(name, messages), Packer(sql, name).episode(episode)
            else:
                name, earlier, body = sql.execute(
                    "SELECT id, summary, episodes.body FROM episodes JOIN tasks ON number = task "
                    "WHERE task = ? AND arm = ? AND repeat = 0 AND branch = ''",
                    (task, self._arm),
                ).fetchone()
                summary = joined(decode(earlier, Summary), summary)
                body = Packer(sql, name).continued(body, episode)
            sql.execute(
                "INSERT OR REPLACE INTO episodes VALUES (?, ?, 0, '', ?, ?, ?)",
                (task, self._arm, episode.status, encode(summary), body),
            )
            self._move(conversation, task, tip)

    def forget_before(self, moment: float) -> None:
        """Erase the conversations last continued before a Unix time, from the file's bytes too."""
        with self._transaction() as sql:
            old = sql.execute(
                "SELECT task, id FROM conversations JOIN tasks ON tasks.number = task "
                "WHERE updated < ?",
                (moment,),
            ).fetchall()
            sql.execute("DELETE FROM conversations WHERE updated < ?", (moment,))
            for task, name in old:
                Packer(sql, name).erase()
                sql.execute("DELETE FROM episodes WHERE task = ?", (task,))
                sql.execute("DELETE FROM tasks WHERE number = ?", (task,))
            self._has_traces = self._has_traces or bool(old)
        if self._has_traces:
            with database.explained(self._path):
                # Rows that moved between pages leave copies behind, and so does the log.
                self._connection.execute("VACUUM")
                busy, *_ = self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if busy:
                raise FatalError(f"Another program keeps reading {self._path}. Close it.")
            self._has_traces = False

    def _add_task(self, name: str, messages: Sequence[Message]) -> int | None:
        prompt = next((message.text for message in messages if message.role == "user"), "")
        task = Task(name, prompt, meta={"started": datetime.now(UTC).isoformat(timespec="seconds")})
        return self._connection.execute(
            "INSERT INTO tasks VALUES (NULL, ?, ?, NULL, ?, 1, ?)",
            (name, name, f"{LIVE}:{name}", encode(task)),
        ).lastrowid

    def _move(self, conversation: Conversation | None, task: int | None, tip: str) -> None:
        row = conversation and conversation.number, task, tip, time.time()
        self._connection.execute("INSERT OR REPLACE INTO conversations VALUES (?, ?, ?, ?)", row)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with database.explained(self._path), self._connection:
            yield self._connection
