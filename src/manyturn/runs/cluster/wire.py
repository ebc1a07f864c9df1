"""What the driver and a worker say to each other about one job, and how it is batched."""

import asyncio
import io
import pickle
from typing import Any, TypeAlias

from manyturn.core.errors import ManyturnError, describe

Frame: TypeAlias = tuple[int, bytes]
"""A job's number, and one message about it."""

_FIRST, _LATER = b"1", b"+"


class Outbox:
    """A call through Ray costs more than a turn does, so all that is waiting goes in one."""

    def __init__(self) -> None:
        self._frames: list[Frame] = []
        self._filled = asyncio.Event()

    def put(self, frame: Frame) -> None:
        self._frames.append(frame)
        self._filled.set()

    async def take(self) -> list[Frame]:
        await self._filled.wait()
        return self.take_now()

    def take_now(self) -> list[Frame]:
        self._filled.clear()
        frames, self._frames = self._frames, []
        return frames


class Stream:
    """One end of a job's messages, which arrive in order.

    One pickler writes them all, so an object crosses once: n turns take O(n) bytes, not O(n²).
    """

    def __init__(self, number: int, outbox: Outbox) -> None:
        self._number, self._outbox = number, outbox
        self._written, self._read = io.BytesIO(), io.BytesIO()
        self._pickler: pickle.Pickler | None = None
        self._unpickler = pickle.Unpickler(self._read)

    def say(self, *message: object) -> None:
        pickler, mark = self._pickler, _LATER
        if pickler is None:
            pickler, mark = pickle.Pickler(self._written, pickle.HIGHEST_PROTOCOL), _FIRST
        _refill(self._written, b"")
        self._pickler = None  # One that fails remembers objects that the other end never got.
        pickler.dump(message)
        self._pickler = pickler
        self._outbox.put((self._number, mark + self._written.getvalue()))

    def hear(self, data: bytes) -> tuple[Any, ...]:
        if data.startswith(_FIRST):
            self._unpickler = pickle.Unpickler(self._read)
        _refill(self._read, data[1:])
        message: tuple[Any, ...] = self._unpickler.load()
        return message


def portable(error: BaseException) -> BaseException:
    """The error, or one that reads the same and is of the nearest of our own kinds."""
    ours = (each for each in type(error).__mro__ if each.__module__.startswith("manyturn."))
    for kind in ours:
        try:
            copy = error if kind is type(error) else kind(str(error))
            if isinstance(copy, ManyturnError) and str(pickle.loads(pickle.dumps(copy))) == str(
                error
            ):
                return copy
        except Exception:  # It takes other arguments, or holds what cannot be sent.
            continue
    return ManyturnError(describe(error))


def _refill(buffer: io.BytesIO, data: bytes) -> None:
    buffer.seek(0)
    buffer.truncate()
    buffer.write(data)
    buffer.seek(0)
