"""What a strategy remembers between requests, keyed by a hash of the history."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

from manyturn.context.chat import History, attachments
from manyturn.context.reading import transcript
from manyturn.core.hashing import digest

MAX_ENTRIES = 10_000


class Memo:
    """Forgets what was used longest ago. Forgetting costs calls, and nothing else."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, Any] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: str) -> Any:
        if key in self._entries:
            self._entries.move_to_end(key)
        return self._entries.get(key)

    def put(self, key: str, value: Any) -> None:
        self._entries[key] = value
        self._entries.move_to_end(key)
        if len(self._entries) > MAX_ENTRIES:
            self._entries.popitem(last=False)

    def latest(self, keys: Sequence[str], default: Any) -> tuple[int, Any]:
        """How many of `prefix_keys` lead up to the last that it knows, and that one's value."""
        for count in range(len(keys), 0, -1):
            if (value := self.get(keys[count - 1])) is not None:
                return count, value
        return 0, default


def prefix_keys(pieces: Iterable[History]) -> list[str]:
    """A key for each prefix. Only what was said counts, as clients add and drop other fields."""
    keys = [""]
    for piece in pieces:
        keys.append(digest(keys[-1], transcript(piece), attachments(piece)))
    return keys[1:]
