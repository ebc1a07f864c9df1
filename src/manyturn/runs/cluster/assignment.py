"""One job on one worker, as the driver sees it: a series of requests to serve, and an ending."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from manyturn.core.calls import Options, Reply
from manyturn.core.episodes import Episode
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.envs.tools.station import GRACE_S
from manyturn.models.http.limiter import Limiter
from manyturn.runs.cluster.line import Place
from manyturn.runs.cluster.wire import Stream, portable
from manyturn.runs.recording import Recorder

_WIND_DOWN_S = GRACE_S + 2


class Services(NamedTuple):
    """What the jobs of a plan share, wherever they are played."""

    recorder: Recorder
    limiters: Mapping[str, Limiter]
    models: Mapping[int, Model]


class Ended(NamedTuple):
    episode: Episode | None = None
    notes: dict[str, object] | None = None
    """The attributes of what was around its `Env`."""
    error: BaseException | None = None


class Assignment:
    """It gives no answer before the replies that the job has reported are in the store."""

    def __init__(
        self, stream: Stream, services: Services, on_reply: Callable[[Message], None]
    ) -> None:
        self._stream, self._services, self._on_reply = stream, services, on_reply
        self._ended: asyncio.Future[Ended] = asyncio.get_running_loop().create_future()
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._owed: dict[int, asyncio.Future[Reply]] = {}
        self._saving: set[asyncio.Task[None]] = set()
        self._unsaved: Exception | None = None
        self._places: list[Limiter] = []
        self._session: dict[Any, Any] = {}

    async def run(self, plan: int, job: bytes) -> Ended:
        self._stream.say("play", plan, job)
        try:
            ended = await asyncio.shield(self._ended)
        except asyncio.CancelledError:
            # A tool that has begun gets its moment to finish, and replies on their way are saved.
            self._stream.say("cancel")
            await asyncio.wait([self._ended], timeout=_WIND_DOWN_S)
            raise
        finally:
            await self._close()
        return Ended(error=self._unsaved) if self._unsaved else ended

    def end(self, ended: Ended) -> None:
        if not self._ended.done():
            self._ended.set_result(ended)

    def hear(self, data: bytes) -> None:
        if self._ended.done():
            return
        try:
            self._heed(self._stream.hear(data))
        except Exception as error:  # Such as an object of a class that only the worker has.
            self._stream.say("cancel")
            self.end(Ended(error=error))

    def _heed(self, message: tuple[Any, ...]) -> None:
        limiters = self._services.limiters
        match message:
            case "ask", ticket, name, arguments:
                self._serving[ticket] = asyncio.create_task(self._serve(ticket, name, arguments))
            case "paid", ticket, reply:
                self._saving.add(self._serving[ticket])
                self._owed.pop(ticket).set_result(reply)
            case "heard", reply:
                self._on_reply(reply)
            case "drop", ticket if ticket in self._serving:
                self._serving[ticket].cancel()
            case "release", model:
                self._places.remove(limiters[model])
                limiters[model].release()
            case "slow_down", model, ticket:
                limiters[model].slow_down(ticket)
            case "speed_up", model:
                limiters[model].speed_up()
            case "ended", ended:
                self.end(ended)

    async def _serve(self, ticket: int, name: str, arguments: tuple[Any, ...]) -> None:
        task = self._serving[ticket]
        try:
            if self._saving:
                await asyncio.wait(self._saving)
            if self._unsaved:
                raise self._unsaved
            if name == "claim":
                await self._claim(ticket, *arguments)
            else:
                self._answer(ticket, await self._do(name, arguments))
        except Exception as error:
            if task in self._saving:
                self._unsaved = error
            else:
                self._answer(ticket, None, portable(error))
        finally:
            del self._serving[ticket]
            self._saving.discard(task)

    async def _claim(self, ticket: int, key: str, server: str, unless_stored: bool) -> None:
        """To the driver's recorder, the worker is a model that is slow to answer."""
        recorder = self._services.recorder
        if unless_stored and (stored := await recorder.stored(key)):
            return self._answer(ticket, stored)
        await recorder.fresh(key, _Owed(partial(self._grant, ticket, server)), (), Options())
        return None

    async def _grant(self, ticket: int, server: str) -> Reply:
        self._answer(ticket, await self._acquire(server) if server else None)
        self._owed[ticket] = asyncio.get_running_loop().create_future()
        return await self._owed[ticket]

    async def _acquire(self, model: str) -> Place:
        limiter = self._services.limiters[model]
        ticket = await limiter.acquire()
        self._places.append(limiter)
        return Place(ticket, time.monotonic() - limiter.last_success)

    async def _do(self, name: str, arguments: tuple[Any, ...]) -> object:
        recorder, _, models = self._services
        match name, arguments:
            case "find", [key]:
                return await recorder.find(key)
            case "save", [replies]:
                await recorder.save(replies)
            case "acquire", [model]:
                return await self._acquire(model)
            case "reply", [key, messages, options]:
                return await models[key].reply(messages, replace(options, session=self._session))
        return None

    def _answer(self, ticket: int, value: object, error: BaseException | None = None) -> None:
        self._stream.say("answer", ticket, value, error)

    async def _close(self) -> None:
        """Give back all that the job holds, or a worker that died would hold up the others."""
        self.end(Ended())
        for task in set(self._serving.values()) - self._saving:
            task.cancel()
        while self._places:
            self._places.pop().release()
        if self._serving:
            await asyncio.wait(self._serving.values())


@dataclass(frozen=True, slots=True)
class _Owed:
    grant: Callable[[], Awaitable[Reply]]
    answers_in_bursts = True

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        return await self.grant()
