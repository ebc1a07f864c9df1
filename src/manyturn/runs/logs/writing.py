"""Adding episodes to a run, so that none is lost and none is there twice."""

import contextlib
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from manyturn.core.episodes import Arm, Episode
from manyturn.core.hashing import digest
from manyturn.core.tasks import Task
from manyturn.runs.database import LIVE_VERSION
from manyturn.runs.logs.conversation import LOGGED
from manyturn.runs.packing import Packer, Unpacker, decode, encode, history_digests
from manyturn.runs.store import Store, open_store
from manyturn.runs.summary import summarise

log = logging.getLogger("manyturn")

ADDED, CONTINUED, PRESENT = "added", "continued", "present"

_BATCH_S = 5.0
_PLACE = "task = ? AND arm = ? AND branch = ?"
_NOTHING: dict[int, str] = {}


def add_episodes(path: Path, episodes: Iterable[Episode], source: str) -> int:
    """Add episodes, each with its task and arm, to a run, new or not. Returns how many were new."""
    with open_writer(path, source) as writer:
        writer.add_all(episodes)
    return writer.counts[ADDED] + writer.counts[CONTINUED]


@contextlib.contextmanager
def open_writer(path: Path, source: str) -> Iterator["Writer"]:
    """Logs hold what people said, so a new run is for its owner's eyes only."""
    with open_store(path, private=not path.exists()) as store:
        yield Writer(store, source)


class _Body(Struct):
    messages: str

    @property
    def transcript(self) -> str:
        return self.messages.rpartition(":")[2]  # The proxy puts an owner before the hash.


class Writer:
    """An episode is present if its task and arm have its transcript. Otherwise it is added: at
    its own repeat if that is free, else after the last."""

    def __init__(self, store: Store, source: str) -> None:
        self.store = store
        self.counts: Counter[str] = Counter()
        self.task_numbers: Mapping[str, int] = {}
        """By id, of tasks that the caller has added to the store itself."""
        self._source, self._renamed = source, False
        self._arms: dict[str, int] = {}
        self._unmatched: dict[tuple[int, int, str], dict[int, str]] = {}
        """The transcripts that a place held before this file, until the file shows them again."""
        with store.batch() as (sql, _):
            sql.execute("CREATE INDEX IF NOT EXISTS tasks_by_id ON tasks (id)")
            sql.execute("PRAGMA cache_size = -64000")

    def start_file(self) -> None:
        """Copies within a file are repeats; a copy in another file is the same episode."""
        self._unmatched.clear()

    def add_all(self, episodes: Iterable[Episode]) -> None:
        """Commits every few seconds: hashes are keys, so each commit writes all over the file."""
        waiting, more = iter(episodes), True
        while more:
            more, due, counts = False, time.monotonic() + _BATCH_S, Counter[str]()
            with self.store.batch() as (sql, packer):
                for episode in waiting:
                    counts[self._add(sql, packer, episode)] += 1
                    if more := time.monotonic() > due:
                        break
            self.counts += counts

    def _add(self, sql: sqlite3.Connection, packer: Packer, episode: Episode) -> str:
        assert episode.task is not None and episode.arm is not None
        task, arm = episode.task, self._arm(sql, episode.arm)
        prefixes, outcome = history_digests(episode.messages), ADDED
        if (number := self.task_numbers.get(task.id)) is None:
            version = digest(task, "")  # As `eval` has it, which can then extend the run.
            named = "SELECT version, number FROM tasks WHERE id = ? AND current"
            namesakes = dict(sql.execute(named, (task.id,)))
            if namesakes and _is_chat(episode):
                outcome = _follow_on(sql, namesakes, version, arm, prefixes)
            if outcome == PRESENT:
                return outcome
            number = namesakes.get(version) or self._task(
                sql, task, version, rename=bool(namesakes)
            )
        place = number, arm, episode.branch
        if (repeat := self._repeat(sql, place, episode, prefixes[-1])) is None:
            return PRESENT
        stored = episode.status, encode(summarise(episode)), packer.episode(episode)
        sql.execute(
            "INSERT OR REPLACE INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?)",
            (number, arm, repeat, episode.branch, *stored),
        )
        return outcome

    def _repeat(
        self, sql: sqlite3.Connection, place: tuple[int, int, str], episode: Episode, key: str
    ) -> int | None:
        """Where the episode goes, or `None` if it is there. It may take the place of a failure."""
        held = f"FROM episodes WHERE {_PLACE} AND status != 'pending'"
        held += "" if episode.status == "error" else " AND status != 'error'"
        if (earlier := self._unmatched.get(place)) is None:
            rows = sql.execute(f"SELECT repeat, body {held} ORDER BY repeat", place)
            earlier = {repeat: decode(body, _Body).transcript for repeat, body in rows}
            self._unmatched[place] = earlier or _NOTHING
        if not sql.execute(f"SELECT 1 {held} AND repeat = ?", (*place, episode.repeat)).fetchone():
            return episode.repeat
        same = (repeat for repeat, transcript in earlier.items() if transcript == key)
        found = episode.repeat if earlier.get(episode.repeat) == key else next(same, None)
        if found is None:
            last = f"SELECT max(repeat) FROM episodes WHERE {_PLACE}"
            return int(sql.execute(last, place).fetchone()[0]) + 1
        del earlier[found]
        self._unmatched[place] = earlier or _NOTHING
        return None

    def _task(self, sql: sqlite3.Connection, task: Task, version: str, *, rename: bool) -> int:
        """Contrasts pair tasks by id, so two different ones must not share it."""
        if rename:
            wanted, task = task.id, replace(task, id=f"{task.id}-{version[:8]}")
            version = digest(task, "")
            if not self._renamed:
                log.warning(
                    f"Different conversations have one id, so later ones get a suffix: {wanted!r} "
                    f"becomes {task.id!r}."
                )
            self._renamed = True
        sql.execute(
            "INSERT INTO tasks VALUES (NULL, ?, ?, ?, ?, 1, ?) "
            "ON CONFLICT (version) DO UPDATE SET current = 1",
            (version, task.id, task.cluster, self._source, Packer(sql).task(task)),
        )
        return int(
            sql.execute("SELECT number FROM tasks WHERE version = ?", (version,)).fetchone()[0]
        )

    def _arm(self, sql: sqlite3.Connection, arm: Arm) -> int:
        if arm.id not in self._arms:
            sql.execute(
                "INSERT INTO arms VALUES (NULL, ?, ?, 1, ?) "
                "ON CONFLICT (id) DO UPDATE SET current = 1",
                (arm.id, LIVE_VERSION, encode(arm)),
            )
            (self._arms[arm.id],) = sql.execute(
                "SELECT number FROM arms WHERE id = ?", (arm.id,)
            ).fetchone()
        return self._arms[arm.id]


def _is_chat(episode: Episode) -> bool:
    """Whether its id names the conversation itself, which may have gone on since."""
    is_logged = episode.arm is not None and episode.arm.protocol == LOGGED
    return is_logged and episode.status == "unscored" and not (episode.repeat or episode.branch)


def _follow_on(
    sql: sqlite3.Connection, namesakes: dict[str, int], version: str, arm: int, prefixes: list[str]
) -> str:
    """Make way for a longer form of a stored chat, which leaves `namesakes` if it is superseded."""
    first = "task = ? AND arm = ? AND repeat = 0 AND branch = '' AND status = 'unscored'"
    for old_version, number in list(namesakes.items()):
        row = sql.execute(f"SELECT body FROM episodes WHERE {first}", (number, arm)).fetchone()
        if row is None:
            continue
        transcript = decode(row[0], _Body).transcript
        if transcript == prefixes[-1]:
            return ADDED if old_version == version else PRESENT  # Else only its fields changed.
        if transcript in prefixes[1:]:
            sql.execute(f"DELETE FROM episodes WHERE {first}", (number, arm))
            others = sql.execute("SELECT 1 FROM episodes WHERE task = ?", (number,)).fetchone()
            if old_version != version and not others:
                sql.execute("UPDATE tasks SET current = 0 WHERE number = ?", (number,))
                del namesakes[old_version]
            return CONTINUED
        if prefixes[-1] in history_digests(Unpacker(sql).episode(row[0]).messages):
            return PRESENT
    return ADDED
