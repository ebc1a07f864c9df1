"""A worker's stand-ins for what only the driver has: the store, the budget, limits, some models."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from itertools import count
from typing import Any, NamedTuple

from msgspec.structs import replace

from manyturn.core.calls import Options, Reply
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.models.http.limiter import SHARED, Limiter
from manyturn.runs.cluster.wire import Stream
from manyturn.runs.recording import Recorder, reply_with_calls


class Place(NamedTuple):
    """Leave from the driver's limiter for one request."""

    ticket: int
    since_success_s: float


class Line:
    """One job's requests to the driver, where an `Assignment` serves them."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.claims: dict[str, tuple[int, Place | None]] = {}
        """Each call that this job has leave to make, with its ticket, by the key of its reply."""
        self._tickets = count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}

    async def ask(self, name: str, *arguments: object, ticket: int | None = None) -> Any:
        ticket = next(self._tickets) if ticket is None else ticket
        self.stream.say("ask", ticket, name, arguments)
        answer = self._waiting[ticket] = asyncio.get_running_loop().create_future()
        try:
            return await answer
        except asyncio.CancelledError:
            self.stream.say("drop", ticket)
            raise
        finally:
            del self._waiting[ticket]

    async def claim(self, key: str, server: str, *, unless_stored: bool) -> Reply | None:
        """The stored reply, or else leave to make the call, which no other job then gets."""
        ticket = next(self._tickets)
        answer = await self.ask("claim", key, server, unless_stored, ticket=ticket)
        if isinstance(answer, Reply):
            return answer
        self.claims[key] = ticket, answer
        return None

    def answered(self, ticket: int, value: object, error: BaseException | None) -> None:
        if (answer := self._waiting.get(ticket)) and not answer.done():
            answer.set_exception(error) if error else answer.set_result(value)


LINE: ContextVar[Line] = ContextVar("line")
"""Of the job under way. Models and strategies are shared by all the jobs of a plan."""


class RemoteRecorder(Recorder):
    """It has no store and no budget. A `server` has its first place granted with each claim."""

    def __init__(self, server: str = "") -> None:
        self._server = server

    def wrap(self, model: Model, version: str, arm_id: str) -> Model:
        server = getattr(model, "identity", "") if hasattr(model, "answers_in_bursts") else ""
        return Recorder.wrap(RemoteRecorder(server), model, version, arm_id)

    async def find(self, key: str) -> Reply | None:
        found: Reply | None = await LINE.get().ask("find", key)
        return found

    async def save(self, replies: Mapping[str, Reply]) -> None:
        await LINE.get().ask("save", replies)

    async def stored(self, key: str) -> Reply | None:
        return await LINE.get().claim(key, self._server, unless_stored=True)

    async def fresh(
        self, key: str, model: Model, messages: Sequence[Message], options: Options
    ) -> Reply:
        """It does not wait for the commit: the driver answers this job nothing more before that."""
        line = LINE.get()
        if key not in line.claims:
            await line.claim(key, self._server, unless_stored=False)
        ticket, place = line.claims.pop(key)
        limiter = _RemoteLimiter(line, str(getattr(model, "identity", "")), place)
        token = SHARED.set(limiter)
        try:
            reply = await reply_with_calls(model, messages, options)
            line.stream.say("paid", ticket, reply)
        except BaseException:
            line.stream.say("drop", ticket)
            raise
        finally:
            SHARED.reset(token)
            if limiter.unused:
                limiter.release()
        return reply


class _RemoteLimiter(Limiter):
    def __init__(self, line: Line, model: str, place: Place | None) -> None:
        super().__init__()
        self._line, self._model, self.unused = line, model, place

    async def acquire(self) -> int:
        place, self.unused = self.unused, None
        granted: Place = place or await self._line.ask("acquire", self._model)
        self.last_success = time.monotonic() - granted.since_success_s
        return granted.ticket

    def release(self) -> None:
        self._line.stream.say("release", self._model)

    def slow_down(self, ticket: int) -> None:
        self._line.stream.say("slow_down", self._model, ticket)

    def speed_up(self) -> None:
        self._line.stream.say("speed_up", self._model)


class Relayed:
    """A model that stays with the driver, such as the weights in training."""

    def __init__(self, key: int, traits: Mapping[str, object]) -> None:
        self._key = key
        vars(self).update(traits)

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        bare = replace(options, session=None, on_piece=None)
        reply: Reply = await LINE.get().ask("reply", self._key, tuple(messages), bare)
        return reply
