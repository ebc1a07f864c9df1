"""The SQLite file behind a run: its format, opening it safely, and its errors in plain words."""

import contextlib
import errno
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from manyturn.core.errors import FatalError, InputError, ManyturnError, newer_format

FORMAT_VERSION = 1
APPLICATION_ID = 0x6D74726E  # "mtrn"
LIVE_VERSION = ""
"""The model version of a recorded arm, which nothing supersedes."""

_LOCK_TRIES = 4  # The first may only make the file.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_ENTRY = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EEXIST, errno.ENOTDIR)
_CANNOT_WRITE = ("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_FULL")

_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
-- Messages and tool lists, each once, as JSON.
CREATE TABLE contents (digest TEXT PRIMARY KEY, body BLOB NOT NULL);
-- A list of messages is its last message plus the list before it, so prefixes are shared.
CREATE TABLE histories (
    digest TEXT PRIMARY KEY, parent TEXT NOT NULL, message TEXT NOT NULL
) WITHOUT ROWID;
-- What each model answered, by a hash of the model, the seed and the request.
CREATE TABLE replies (key TEXT PRIMARY KEY, body BLOB NOT NULL);
-- Superseded tasks and arms keep their rows and episodes, with current = 0.
CREATE TABLE tasks (
    number INTEGER PRIMARY KEY, version TEXT UNIQUE NOT NULL, id TEXT NOT NULL, cluster TEXT,
    source TEXT NOT NULL, current INTEGER NOT NULL, body BLOB NOT NULL
);
CREATE TABLE arms (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, model_version TEXT NOT NULL,
    current INTEGER NOT NULL, body BLOB NOT NULL
);
CREATE TABLE episodes (
    task INTEGER NOT NULL REFERENCES tasks, arm INTEGER NOT NULL REFERENCES arms,
    repeat INTEGER NOT NULL, branch TEXT NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('pending', 'done', 'unscored', 'error')),
    summary BLOB, body BLOB,
    PRIMARY KEY (task, arm, repeat, branch)
);
-- Recorded conversations. `tip` is a hash of all said so far; one not in the sample has no task.
-- The digests of a conversation's contents and histories begin with its task's id and a colon.
CREATE TABLE conversations (
    number INTEGER PRIMARY KEY, task INTEGER REFERENCES tasks, tip TEXT NOT NULL,
    updated REAL NOT NULL
);
CREATE INDEX conversations_by_tip ON conversations (tip, updated);
COMMIT;
"""


class NoRunError(InputError):
    """There is no file, or only the empty one of a command that was killed as it began."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"There is no run at {path}. Make one with: manyturn eval ... --out {path}"
        )


def is_run(path: Path) -> bool:
    """Whether this is an SQLite file. A pipe is left unread."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(16) == b"SQLite format 3\0"
    return False


@contextlib.contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a run that exists, even while another process writes to it."""
    if not path.is_file():
        raise NoRunError(path)
    with explained(path), contextlib.closing(_connect_to_read(path)) as connection:
        connection.execute("PRAGMA query_only = ON")
        if _is_blank(connection, path):
            raise NoRunError(path)
        _check_format(connection, path)
        yield connection


@contextlib.contextmanager
def writing(
    path: Path,
    *,
    private: bool = False,
    check: Callable[[sqlite3.Connection, Path], None] = lambda connection, path: None,
) -> Iterator[sqlite3.Connection]:
    """Open or create a run, as its only writer. `check` may refuse it before anything changes."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, and a run is one file. Try {path / 'run.db'}")
    with explained(path):
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a device or a pipe, which cannot keep a run. Name a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        if private and not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        with (
            sole_writer(path),
            contextlib.closing(_connect(path.resolve().as_uri())) as connection,
        ):
            if _is_blank(connection, path):
                _create(connection, path)
            _check_format(connection, path)
            _check_pages(connection)
            check(connection, path)
            if private:
                _make_private(path)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            try:
                yield connection
            finally:
                # At rest a run is one plain file, which also opens from a read-only folder.
                with contextlib.suppress(sqlite3.Error):
                    connection.execute("PRAGMA busy_timeout = 0")
                    connection.execute("PRAGMA journal_mode = DELETE")


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn a failure of the file into an error that says what to do."""
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (*_NO_ROOM, *_NO_ENTRY):
            raise
        raise explain(error, path) from error


def explain(error: Exception, path: Path) -> ManyturnError:
    """The cause and remedy of a failure of the file."""
    code = getattr(error, "sqlite_errorname", "")
    if code.startswith(("SQLITE_FULL", "SQLITE_IOERR")) or getattr(error, "errno", 0) in _NO_ROOM:
        return FatalError(
            f"Cannot use {path}: {error}. What was saved is intact. "
            "Free some disk space and run the command again."
        )
    if code == "SQLITE_NOTADB":
        return _not_a_run(path)
    if code.startswith("SQLITE_BUSY"):
        return FatalError(f"Another program has locked {path}. Close it and try again.")
    if isinstance(error, OSError) or code.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY")):
        return InputError(f"Cannot open {path}: {error}. Check the folder and its permissions.")
    return InputError(
        f"{path} is damaged ({error}). Restore it from a copy, or start a run in another file."
    )


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True, timeout=30, check_same_thread=False)
    connection.execute("PRAGMA trusted_schema = OFF")
    return connection


def _connect_to_read(path: Path) -> sqlite3.Connection:
    uri = path.resolve().as_uri()
    # Not read-only mode: after a crash SQLite may have a journal to recover.
    connection = _connect(f"{uri}?mode=rw")
    try:
        _pragma(connection, "page_count")
    except sqlite3.DatabaseError as error:
        connection.close()
        logs = (Path(f"{path.resolve()}{suffix}") for suffix in ("-wal", "-journal"))
        is_whole = not any(log.exists() and log.stat().st_size for log in logs)
        if not (is_whole and getattr(error, "sqlite_errorname", "").startswith(_CANNOT_WRITE)):
            raise
        # A run left in WAL mode needs side files, which a read-only or full disk cannot take.
        return _connect(f"{uri}?immutable=1")
    return connection


def _is_blank(connection: sqlite3.Connection, path: Path) -> bool:
    """SQLite takes a file of one byte for an empty database too."""
    return _pragma(connection, "page_count") == 0 and path.stat().st_size == 0


def _create(connection: sqlite3.Connection, path: Path) -> None:
    try:
        connection.executescript(_SCHEMA)
    except sqlite3.DatabaseError:
        connection.close()
        for suffix in ("", "-journal"):
            with contextlib.suppress(OSError):
                Path(f"{path.resolve()}{suffix}").unlink()
        raise


def _check_pages(connection: sqlite3.Connection) -> None:
    """Writing to a damaged file can spread the damage, and what is paid for may never be read."""
    (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(verdict.splitlines()[-1])


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    try:
        return int(connection.execute(f"PRAGMA {name}").fetchone()[0])
    except UnicodeDecodeError as error:  # Of SQLite's own complaint, which quotes the damage.
        raise sqlite3.DatabaseError("its list of tables is garbled") from error


def _check_format(connection: sqlite3.Connection, path: Path) -> None:
    if _pragma(connection, "application_id") != APPLICATION_ID:
        raise _not_a_run(path)
    if (version := _pragma(connection, "user_version")) > FORMAT_VERSION:
        raise newer_format(path, version, FORMAT_VERSION)


def _make_private(path: Path) -> None:
    """SQLite gives any side file that it makes later the mode of the run."""
    for suffix in ("", "-wal", "-shm", "-journal", "-lock"):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path.resolve()}{suffix}").chmod(0o600)


def _not_a_run(path: Path) -> InputError:
    return InputError(
        f"{path} is not a manyturn run, and was left as it is. "
        "A run is the file that `manyturn eval --out` makes."
    )


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Hold a lock that dies with the process. SQLite's own locks do that on every system."""
    lock_path = Path(f"{path.resolve()}-lock")
    lock = next(filter(None, (_try_lock(lock_path) for _ in range(_LOCK_TRIES))), None)
    if lock is None:
        raise InputError(
            f"Another manyturn is writing to {path}. Wait for it, or use another file."
        )
    with contextlib.closing(lock):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                lock_path.unlink()


def _try_lock(path: Path) -> sqlite3.Connection | None:
    """A writer removes the file as it leaves, and a lock on a removed file keeps nobody out."""
    with contextlib.ExitStack() as stack:
        before = _inode(path)
        lock = stack.enter_context(contextlib.closing(sqlite3.connect(path, timeout=0)))
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY":
                raise
            return None
        if before is None or before != _inode(path):
            return None
        stack.pop_all()
        return lock


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None
