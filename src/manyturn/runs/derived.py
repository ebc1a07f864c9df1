"""A run that holds only the episodes that a command chose, with notes on those that it did not."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from manyturn.core.calls import Reply
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.messages import Message
from manyturn.runs import database
from manyturn.runs.packing import decode, encode
from manyturn.runs.store import Slot, Store

T = TypeVar("T")

_FORMAT = "note-1"
_HELD = """
SELECT task, arm, repeat, branch FROM episodes
JOIN tasks ON tasks.number = task JOIN arms ON arms.number = arm
WHERE tasks.current AND arms.current ORDER BY 1, 2, 3, 4
"""


@contextlib.contextmanager
def open_derived(path: Path, source: Path | None = None) -> Iterator["DerivedStore"]:
    """Open or create the run. The replies of `source`, which is only read, are free to it."""
    if source and path.exists() and path.samefile(source):
        raise InputError(f"{path} is the run itself. Choose another file to write.")
    with contextlib.ExitStack() as stack:
        lender = Store(stack.enter_context(database.reading(source)), source) if source else None
        private = source is not None and not source.stat().st_mode & 0o077  # As logs are.
        store = DerivedStore(stack.enter_context(database.writing(path, private=private)), path)
        store.lender = lender
        yield store


class DerivedStore(Store):
    """Notes lie among the replies, as the results of tools do, so no reader of runs sees them."""

    lender: Store | None = None

    def find_reply(self, key: str) -> Reply | None:
        return super().find_reply(key) or (self.lender.find_reply(key) if self.lender else None)

    def find_note(self, key: object, kind: type[T]) -> T | None:
        reply = super().find_reply(digest(_FORMAT, key))
        return None if reply is None else decode(reply.message.text.encode(), kind)

    def save_note(self, key: object, note: object) -> None:
        self.save_replies({digest(_FORMAT, key): Reply(Message("tool", encode(note).decode()))})

    def held(self) -> list[Slot]:
        """Where the run has an episode that is not superseded."""
        with self._transaction() as sql:
            return list(map(Slot._make, sql.execute(_HELD)))

    def drop(self, slots: Iterable[Slot]) -> None:
        """Take episodes out. Their replies stay, so playing them again costs nothing."""
        with self._transaction() as sql:
            sql.executemany(
                "DELETE FROM episodes WHERE (task, arm, repeat, branch) = (?, ?, ?, ?)", slots
            )

    def foreign(self, command: str) -> InputError:
        """The error for a run whose episodes are not the command's to drop."""
        return InputError(
            f"{self._path} holds episodes that {command} did not make, and was left as it is. "
            "Choose another file to write."
        )
