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
from manyturn.runs.cluster.wire import Outbox, Stream
from manyturn.runs.cluster.worker import NOTICES, Worker

_Actor = ray.remote(Worker)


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
        self._outbox, self._numbers = Outbox(), count(NOTICES + 1)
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
            async with asyncio.TaskGroup() as group:
                group.create_task(self._send())
                group.create_task(self._receive())
        except Exception as error:
            self._lose(
                _last_line(error.exceptions[0] if isinstance(error, ExceptionGroup) else error)
            )

    async def _send(self) -> None:
        while True:  # One call at a time, which keeps the frames in order.
            await self.actor.send.remote(await self._outbox.take())

    async def _receive(self) -> None:
        while True:
            for number, data in await self.actor.receive.remote():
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
