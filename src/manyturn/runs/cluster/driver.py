"""The venue that plays each job on some worker, and again on another if that one is lost."""

import asyncio
import re
from collections import defaultdict
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import ray

from manyturn.core.calls import Reply
from manyturn.core.episodes import Episode
from manyturn.core.errors import FatalError, InputError, ManyturnError
from manyturn.core.messages import Message
from manyturn.core.usercode import call_user_code
from manyturn.models.http.limiter import Limiter
from manyturn.runs.cluster.assignment import Ended, Services
from manyturn.runs.cluster.connection import Connection
from manyturn.runs.cluster.crew import Crew
from manyturn.runs.cluster.link import Delivery, WorkerLostError
from manyturn.runs.cluster.luggage import Luggage, Packing
from manyturn.runs.cluster.parcel import Parcel
from manyturn.runs.plan import Plan
from manyturn.runs.player import Around, Job, OnReply, failed, placed
from manyturn.runs.recording import Recorder

MAX_WORKERS_LOST = 3
"""By one job, which is then likely to be what kills them."""

_WEIGHTS = re.compile(r"(?<![\w/.-])hf:")


class Driver:
    """What the plans of one command share."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.limiters: dict[str, Limiter] = defaultdict(Limiter)
        self.loaders: dict[int, object] = {}
        self.packing = Packing()
        self._venues: WeakValueDictionary[int, _Venue] = WeakValueDictionary()
        self._numbers = count()
        self._luggage: tuple[Luggage, ray.ObjectRef[Any]] | None = None
        self._opening: asyncio.Task[None] | None = None
        self._crew: Crew | None = None

    def venue(self, plan: Plan, recorder: Recorder) -> "_Venue":
        number = next(self._numbers)
        venue = self._venues[number] = _Venue(self, number, plan, recorder)
        return venue

    def in_use(self) -> set[int]:
        return set(self._venues)

    async def crew(self, *, weights: bool) -> Crew:
        """The first plan to be played decides what a worker takes."""
        if not self._opening or self._opening.get_loop() is not asyncio.get_running_loop():
            self.close()
            # Not `to_thread`, whose pool Ctrl-C would have to wait for.
            self._opening = asyncio.create_task(call_user_code(self._connection.open))
            self._crew = Crew(weights=weights)
        await asyncio.shield(self._opening)
        assert self._crew is not None
        return self._crew

    def stowed(self, luggage: Luggage) -> "ray.ObjectRef[Any]":
        if self._luggage is None or self._luggage[0] != luggage:
            self._luggage = luggage, ray.put(luggage)
        return self._luggage[1]

    def close(self) -> None:
        if self._crew:
            self._crew.dismiss()


class _Venue:
    def __init__(self, driver: Driver, number: int, plan: Plan, recorder: Recorder) -> None:
        self._driver, self._number = driver, number
        self._parcel = Parcel(plan, driver.loaders)
        self._services = Services(recorder, driver.limiters, self._parcel.models)
        self._luggage = driver.packing.pack(specs := self._parcel.specs())
        self._weights = any(map(_WEIGHTS.search, specs))
        self._delivery: Delivery | None = None

    async def play(self, job: Job, around: Around | None, on_reply: OnReply | None) -> Episode:
        content, replies = self._parcel.job(job, around), _Replies(on_reply)
        for left in reversed(range(MAX_WORKERS_LOST)):
            episode, notes, error = await self._attempt(content, replies, last=not left)
            if not isinstance(error, WorkerLostError):
                break
        else:
            error = ManyturnError(f"{MAX_WORKERS_LOST} workers were lost while playing it: {error}")
        if isinstance(error, FatalError | InputError):
            raise error
        if notes:
            vars(getattr(around, "__self__", None)).update(notes)
        if episode is None:
            assert isinstance(error, Exception)
            episode = failed(error)
        return placed(episode, job)

    async def _attempt(self, content: bytes, replies: "_Replies", *, last: bool) -> Ended:
        crew = await self._driver.crew(weights=self._weights)
        replies.heard = 0
        try:
            async with crew.seat(last_chance=last) as link:
                await link.open(self._delivered(), self._driver.in_use)
                with link.assign(self._services, replies.note) as assignment:
                    return await assignment.run(self._number, content)
        except WorkerLostError as error:
            return Ended(error=error)

    def _delivered(self) -> Delivery:
        if self._delivery is None:
            parcel, luggage = ray.put(self._parcel.content), self._driver.stowed(self._luggage)
            variables = self._driver.packing.variables()
            self._delivery = Delivery(self._number, parcel, luggage, variables)
        return self._delivery


class _Replies:
    """Passes on each reply once, though a job that starts again hears the stored ones again."""

    def __init__(self, on_reply: OnReply | None) -> None:
        self._on_reply = on_reply
        self.heard = self._passed_on = 0

    def note(self, message: Message) -> None:
        self.heard += 1
        if self._on_reply and self.heard > self._passed_on:
            self._passed_on = self.heard
            self._on_reply(Reply(message))
