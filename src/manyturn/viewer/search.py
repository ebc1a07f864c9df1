"""Finding the episodes in which something was said, without rebuilding any conversation."""

from collections import defaultdict
from pathlib import Path

from msgspec import Struct

from manyturn.core.messages import Message
from manyturn.runs import database
from manyturn.runs.packing import decode, encode
from manyturn.runs.store import Slot
from manyturn.viewer.listing import key_of

_BODIES = "SELECT task, arm, repeat, branch, body FROM episodes WHERE body IS NOT NULL"


class _Transcript(Struct):
    messages: str


def search(path: Path, words: str) -> list[str]:
    """The keys of those whose transcript holds the words, in any letter case."""
    words = words.lower()
    as_stored = encode(words).decode()[1:-1]
    with database.reading(path) as sql:
        sql.execute("BEGIN")
        saying = {
            key
            for key, body in sql.execute("SELECT digest, body FROM contents")
            if body.startswith(b'{"role"')  # The others are files and lists of tools.
            and as_stored in body.decode(errors="replace").lower()
            and _says(decode(body, Message), words)
        }
        if not saying:
            return []
        waiting, later = [], defaultdict(list)
        for key, parent, message in sql.execute("SELECT digest, parent, message FROM histories"):
            if message in saying:
                waiting.append(key)
            else:
                later[parent].append(key)
        holding = set()
        while waiting:
            holding.add(key := waiting.pop())
            waiting += later.pop(key, ())
        return [
            key_of(Slot(*slot))
            for *slot, body in sql.execute(_BODIES)
            if decode(body, _Transcript).messages in holding
        ]


def _says(message: Message, words: str) -> bool:
    calls = (text for call in message.tool_calls for text in (call.name, call.arguments))
    return any(words in text.lower() for text in (message.text, message.reasoning or "", *calls))
