"""The driver's end of one worker."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Set
from importlib.metadata import version
from itertools import count
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError

from manyturn.core.errors import FatalError, ManyturnError
from manyturn.core.messages import Message
from manyturn.runs.cluster.assignment import Assignment, Ended, Services
from manyturn.runs.cluster.wire import Frame, Outbox, Stream
from manyturn.runs.cluster.worker import NOTICES, Worker

_Actor = ray.remote(Worker)
_PASSES_TO_ANSWER = 10
"""Of the event loop: enough to commit, answer, and start a job in place of one that ended."""


class WorkerLostError(ManyturnError):
    """The worker died, or its machine did."""


class Delivery(NamedTuple):
    """What a worker needs for a plan. Ray sends what lies in its object store once a machine."""

    number: int
    parcel: "ray.ObjectRef[Any]"
    luggage: "ray.ObjectRef[Any]"
    variables: Mapping[str, str]


class Link:
    """Making it asks Ray for an actor. `on_change` hears when that is ready or lost."""

    def __init__(
        self,
        resources: Mapping[str, Any],
        on_change: Callable[["Link"], None],
        warn: Callable[[str], None],
    ) -> None:
        self.actor: Any = _Actor.options(scheduling_strategy="SPREAD", **resources).remote()
        self.hired_at = time.monotonic()
        self.ready, self.jobs, self.host = False, 0, ""
        self.lost: WorkerLostError | None = None
        self._on_change, self._warn = on_change, warn
        self._outbox, self._batches, self._numbers = Outbox(), count(), count(NOTICES + 1)
        self._assignments: dict[int, Assignment] = {}
        self._opened: dict[int, asyncio.Task[None]] = {}
        self._one_at_a_time = asyncio.Lock()
        self._luggage: object = None
        self._life = asyncio.create_task(self._live())

    async def open(self, delivery: Delivery, in_use: Callable[[], Set[int]]) -> None:
        """Have the worker load a plan, unless it has."""
        if delivery.number not in self._opened:
            opening = self._opened[delivery.number] = asyncio.create_task(
                self._open(delivery, in_use)
            )
            opening.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._opened[delivery.number])

    @contextlib.contextmanager
    def assign(
        self, services: Services, on_reply: Callable[[Message], None]
    ) -> Iterator[Assignment]:
        if self.lost:
            raise self.lost
        number = next(self._numbers)
        self._assignments[number] = Assignment(Stream(number, self._outbox), services, on_reply)
        try:
            yield self._assignments[number]
        finally:
            del self._assignments[number]

    def stop(self) -> None:
        for task in (self._life, *self._opened.values()):
            if not task.get_loop().is_closed():
                task.cancel()

    async def _open(self, delivery: Delivery, in_use: Callable[[], Set[int]]) -> None:
        async with self._one_at_a_time:
            luggage = None if delivery.luggage is self._luggage else delivery.luggage
            self._luggage = delivery.luggage
            try:
                await self.actor.adopt.remote(delivery.variables)
                opening = self.actor.open.remote(
                    delivery.number, delivery.parcel, luggage, in_use()
                )
                fault = await opening
            except RayError as error:
                raise self._lose(_last_line(error)) from None
        if fault:
            raise FatalError(
                f"The worker on {self.host} cannot load this run: {fault.rstrip('.')}. Packages, "
                "folders and large files are not sent, so put them on every machine."
            )

    async def _live(self) -> None:
        try:
            self.host, theirs = await self.actor.introduce.remote()
            if theirs != version("manyturn"):
                self._lose(f"it has manyturn {theirs}, and this is {version('manyturn')}")
                return
            self.ready = True
            self._on_change(self)
            while True:
                self._hear(await self._exchange())
                for _ in range(_PASSES_TO_ANSWER):
                    await asyncio.sleep(0)
        except Exception as error:
            self._lose(_last_line(error))

    async def _exchange(self) -> list[Frame]:
        """One call carries the answers there and the next requests back."""
        call = self.actor.exchange.remote(next(self._batches), self._outbox.take_now())
        meanwhile = asyncio.create_task(self._send())
        try:
            frames: list[Frame] = await call
        finally:
            meanwhile.cancel()
        return frames

    async def _send(self) -> None:
        with contextlib.suppress(RayError):  # The exchange fails too.
            while True:
                frames = await self._outbox.take()
                await self.actor.send.remote(next(self._batches), frames)

    def _hear(self, frames: list[Frame]) -> None:
        for number, data in frames:
            if number == NOTICES:
                self._warn(data.decode())
            elif assignment := self._assignments.get(number):
                assignment.hear(data)

    def _lose(self, reason: str) -> WorkerLostError:
        if self.lost is None:
            self.lost = WorkerLostError(reason)
            ray.kill(self.actor)  # It may only be out of reach, and must not come back.
            for assignment in self._assignments.values():
                assignment.end(Ended(error=self.lost))
            self._on_change(self)
        return self.lost


def _last_line(error: BaseException) -> str:
    """Ray's messages end with the cause, after a traceback or a list of ids."""
    return str(error).strip().rpartition("\n")[2].partition(". ")[0].rstrip(".")[:300]
