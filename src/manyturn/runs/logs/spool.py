"""Values that wait on disk, so that a log of any size can be grouped and sorted."""

import sqlite3
from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from manyturn.core.errors import FatalError

T = TypeVar("T")


class Spool(Generic[T]):
    """A temporary file that has no name, and so goes with the process however that ends."""

    def __init__(self, kind: type[T]) -> None:
        self._decode = msgspec.json.Decoder(kind).decode
        self._sql = sqlite3.connect("", check_same_thread=False)
        self._sql.executescript(
            "PRAGMA journal_mode = OFF; CREATE TABLE items (key, body);"
            "CREATE INDEX by_key ON items (key)"
        )

    def add(self, key: str | float, value: T) -> None:
        try:
            self._sql.execute("INSERT INTO items VALUES (?, ?)", (key, msgspec.json.encode(value)))
        except sqlite3.OperationalError as error:
            raise _no_room(error) from error

    def in_order(self) -> Iterator[T]:
        """The values by key, and within a key as they were added."""
        return self._read("SELECT body FROM items ORDER BY key, rowid")

    def under(self, key: str | float) -> Iterator[T]:
        return self._read("SELECT body FROM items WHERE key = ? ORDER BY rowid", key)

    def groups(self) -> Iterator[Iterator[T]]:
        """The values of each key, in the order in which the keys first came."""
        keys = "SELECT key FROM items GROUP BY key ORDER BY min(rowid)"
        try:
            for (key,) in self._sql.execute(keys):
                yield self.under(key)
        except sqlite3.OperationalError as error:
            raise _no_room(error) from error

    def keys_repeat(self) -> bool:
        return bool(
            self._sql.execute("SELECT count(*) > count(DISTINCT key) FROM items").fetchone()[0]
        )

    def close(self) -> None:
        self._sql.close()

    def _read(self, query: str, *values: str | float) -> Iterator[T]:
        for (body,) in self._sql.execute(query, values):
            yield self._decode(body)


def _no_room(error: Exception) -> FatalError:
    return FatalError(
        f"Cannot write a temporary file ({error}). Free as much space as the logs take unpacked, "
        "or set TMPDIR to a folder that has it."
    )
