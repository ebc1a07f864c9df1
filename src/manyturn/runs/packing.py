"""Replies and episodes as stored JSON, in which each message is a reference to its one copy."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from hashlib import blake2b
from itertools import accumulate
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from manyturn.core.calls import Call, Reply, Tokens
from manyturn.core.episodes import Episode, Turn
from manyturn.core.hashing import digest
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.runs.packed_media import with_media, without_media

T = TypeVar("T")
_Read: TypeAlias = dict[str, tuple[int, ...]]
"""For each purpose, the prompt and reply ids of a record's latest call."""

_REMEMBERED_HISTORIES = 50_000
_digest_of = attrgetter("digest")


def _plain(value: Any) -> Json:
    """Scores and states from the user's code may hold numpy values, or any object."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


encode = msgspec.json.Encoder(enc_hook=_plain).encode


def history_digests(messages: Sequence[Message]) -> list[str]:
    """A hash of each prefix of the messages, from the empty one to the whole."""
    return list(accumulate(map(_digest_of, messages), _extended, initial=""))


@lru_cache(maxsize=2**14)  # Each turn of a conversation hashes the earlier ones again.
def _extended(history: str, message: str) -> str:
    return blake2b((history + message).encode(), digest_size=16).hexdigest()


class Packer:
    """Writes the messages of a record, and returns the rest of it as JSON.

    Messages written for an `owner` are shared with nobody else, so that they can be erased.
    """

    def __init__(self, connection: sqlite3.Connection, owner: str = "") -> None:
        self._connection = connection
        self._prefix = f"{owner}:" if owner else ""
        self._written: set[str] = set()

    def forget(self) -> None:
        """Call after a rollback, which undoes writes that would otherwise be skipped."""
        self._written.clear()

    def reply(self, reply: Reply) -> bytes:
        return encode(
            {
                "message": self._content(reply.message.digest, reply.message),
                "trace": self._history(reply.trace),
                "calls": self._calls(reply.calls, {}),
            }
        )

    def episode(self, episode: Episode) -> bytes:
        """Leaves out where the episode belongs, which its row says."""
        read: _Read = {}
        return encode(
            {
                "messages": self._history(episode.messages),
                "turns": [
                    asdict(turn) | {"calls": self._calls(turn.calls, read)}
                    for turn in episode.turns
                ],
                "opening_calls": self._calls(episode.opening_calls, {}),
                "ending": episode.ending,
                "score": episode.score,
                "state": episode.state,
            }
        )

    def task(self, task: Task) -> bytes:
        return self._encoded(task)

    def continued(self, body: bytes, later: Episode) -> bytes:
        """A stored episode with the transcript of `later`, and its turns after its own."""
        earlier, fields = (
            decode(each, dict[str, msgspec.Raw]) for each in (body, self.episode(later))
        )
        turns = [
            turn
            for each in (earlier, fields)
            for turn in decode(bytes(each["turns"]), list[msgspec.Raw])
        ]
        return encode({**fields, "turns": turns})

    def erase(self) -> None:
        """Delete all that was written for the owner."""
        assert self._prefix
        for table, key in (("contents", "digest"), ("histories", "digest"), ("replies", "key")):
            self._connection.execute(
                f"DELETE FROM {table} WHERE {key} > ?1 AND {key} < ?1 || '~'", (self._prefix,)
            )
        self.forget()

    def _calls(self, calls: Sequence[Call], read: _Read) -> list[dict[str, Json]]:
        packed = []
        for call in calls:
            request = call.request
            if tools := request.get("tools"):
                request = request | {"tools": self._content(digest(tools), tools)}
            references: dict[str, Json] = {
                "messages": self._history(call.messages),
                "reply": self._content(call.reply.digest, call.reply),
                "request": request,
            }
            if call.tokens and call.tokens.prompt_ids:
                references |= _shortened(call.tokens, read.get(call.purpose, ()))
                read[call.purpose] = (*call.tokens.prompt_ids, *call.tokens.ids)
            packed.append(asdict(call) | references)
        return packed

    def _history(self, messages: Sequence[Message]) -> str:
        if len(self._written) > _REMEMBERED_HISTORIES:
            self.forget()
        if not messages:
            return ""
        digests = history_digests(messages)
        if self._prefix:
            digests = [key and self._prefix + key for key in digests]
        for index in reversed(range(len(messages))):
            if digests[index + 1] in self._written:
                break
            message = self._content(messages[index].digest, messages[index])
            inserted = self._connection.execute(
                "INSERT OR IGNORE INTO histories VALUES (?, ?, ?)",
                (digests[index + 1], digests[index], message),
            )
            self._written.add(digests[index + 1])
            if not inserted.rowcount:  # Then all that comes before it is stored too.
                break
        return digests[-1]

    def _content(self, key: str, value: object) -> str:
        key = self._prefix + key
        if key not in self._written:
            self._connection.execute(
                "INSERT OR IGNORE INTO contents VALUES (?, ?)", (key, self._encoded(value))
            )
            self._written.add(key)
        return key

    def _encoded(self, value: object) -> bytes:
        return without_media(encode(value), lambda data: self._content(digest(data), data))


def _shortened(tokens: Tokens, earlier: tuple[int, ...]) -> dict[str, Json]:
    """The prompt as a count of `earlier` ids and the rest, so that n turns take O(n) space.

    It has a key of its own, so a reader that does not know it finds no ids, and never wrong ones.
    """
    prompt, shared = tuple(tokens.prompt_ids), len(earlier)
    if prompt[:shared] != earlier:
        pairs = enumerate(zip(prompt, earlier, strict=False))
        shared = next((at for at, (new, old) in pairs if new != old), len(prompt))
    if not shared:
        return {}
    return {"tokens": replace(tokens, prompt_ids=()), "prompt": (shared, prompt[shared:])}


@contextmanager
def _misshapen_is_damage() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise sqlite3.DatabaseError(f"a record has the wrong shape: {error!r}") from error


class Unpacker:
    """Rebuilds one record, sharing each message among the calls that hold it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._contents: dict[str, Any] = {}
        self._links: dict[str, tuple[str, Message]] = {}
        self._histories: dict[str, tuple[Message, ...]] = {"": ()}

    @_misshapen_is_damage()
    def reply(self, body: bytes) -> Reply:
        data = decode(body, dict[str, Any])
        message = self._content(data["message"], Message)
        return Reply(message, self._calls(data["calls"], {}), self._history(data["trace"]))

    @_misshapen_is_damage()
    def episode(self, body: bytes) -> Episode:
        data = decode(body, dict[str, Any])
        read: _Read = {}
        turns = tuple(
            replace(
                msgspec.convert(turn | {"calls": ()}, Turn), calls=self._calls(turn["calls"], read)
            )
            for turn in data["turns"]
        )
        return replace(
            msgspec.convert(data | {"messages": (), "turns": (), "opening_calls": ()}, Episode),
            messages=self._history(data["messages"]),
            turns=turns,
            opening_calls=self._calls(data["opening_calls"], {}),
        )

    def task(self, body: bytes) -> Task:
        return self._decoded(body, Task)

    def _calls(self, packed: list[dict[str, Json]], read: _Read) -> tuple[Call, ...]:
        calls = []
        for data in packed:
            if tools := data["request"].get("tools"):
                data["request"]["tools"] = self._content(tools, list)
            reply = self._content(data["reply"], Message)
            if "prompt" in data:
                shared, rest = msgspec.convert(data["prompt"], tuple[int, tuple[int, ...]])
                data["tokens"]["prompt_ids"] = read[data["purpose"]][:shared] + rest
            call = msgspec.convert(data | {"messages": (), "reply": reply}, Call)
            if call.tokens and call.tokens.prompt_ids:
                read[call.purpose] = call.tokens.prompt_ids + call.tokens.ids
            calls.append(replace(call, messages=self._history(data["messages"])))
        return tuple(calls)

    def _history(self, key: str) -> tuple[Message, ...]:
        """Walks back only as far as a history that is known, such as that of the call before."""
        later: dict[str, Message] = {}
        at = key
        while at not in self._histories:
            if at in later:
                raise sqlite3.DatabaseError("a conversation loops")
            if at not in self._links:
                parent, message = self._row("parent, message FROM histories", at)
                self._links[at] = parent, self._content(message, Message)
            earlier, later[at] = self._links[at]
            at = earlier
        self._histories[key] = self._histories[at] + tuple(reversed(later.values()))
        return self._histories[key]

    def _content(self, key: str, kind: type[T]) -> T:
        if key not in self._contents:
            self._contents[key] = self._decoded(self._row("body FROM contents", key)[0], kind)
        content: T = self._contents[key]
        return content

    def _decoded(self, body: bytes, kind: type[T]) -> T:
        def fetch(key: str) -> str:
            return decode(self._row("body FROM contents", key)[0], str)

        return decode(with_media(body, fetch), kind)

    def _row(self, columns: str, key: str) -> Any:
        row = self._connection.execute(f"SELECT {columns} WHERE digest = ?", (key,)).fetchone()
        if row is None:
            raise sqlite3.DatabaseError("a message is missing")
        return row


def decode(body: bytes, kind: type[T]) -> T:
    """Read stored JSON; a body that does not parse means that the file is damaged."""
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, TypeError) as error:  # Or it is no text.
        raise sqlite3.DatabaseError(str(error)) from error
