"""The Ray actor, which plays the jobs that it is sent, all in one event loop."""

import asyncio
import logging
import os
import pickle
import socket
from collections.abc import Mapping, Set
from functools import partial
from importlib.metadata import version

import msgspec
from msgspec.structs import replace

from manyturn.core.calls import Reply
from manyturn.core.episodes import Episode
from manyturn.core.errors import describe
from manyturn.core.messages import Json
from manyturn.runs.cluster import parcel
from manyturn.runs.cluster.assignment import Ended
from manyturn.runs.cluster.line import LINE, Line, RemoteRecorder
from manyturn.runs.cluster.luggage import Luggage, Quarters
from manyturn.runs.cluster.wire import Frame, Outbox, Stream, portable
from manyturn.runs.packing import encode
from manyturn.runs.plan import Plan
from manyturn.runs.player import ThisProcess

NOTICES = 0
"""The number of the frames that hold a warning, and belong to no job."""


class Worker:
    """Ray writes what a method raises to its logs, so the methods return what went wrong."""

    def __init__(self) -> None:
        self._outbox, self._quarters = Outbox(), Quarters()
        self._batch = 0
        self._early: dict[int, list[Frame]] = {}
        self._plans: dict[int, tuple[Plan, ThisProcess]] = {}
        self._jobs: dict[int, tuple[Line, asyncio.Task[Ended]]] = {}

    async def introduce(self) -> tuple[str, str]:
        loop = asyncio.get_running_loop()
        logging.getLogger("manyturn").addHandler(_Notices(loop, self._outbox))
        return socket.gethostname(), version("manyturn")

    async def adopt(self, variables: Mapping[str, str]) -> None:
        """A call of its own, which is small enough for Ray to keep it out of its object store."""
        os.environ.update(variables)

    async def open(
        self, number: int, content: bytes, luggage: Luggage | None, in_use: Set[int]
    ) -> str | None:
        self._plans = {key: each for key, each in self._plans.items() if key in in_use}
        try:
            if luggage:
                self._quarters.unpack(luggage)
            plan = parcel.open_plan(content)
            self._plans[number] = plan, ThisProcess(plan, RemoteRecorder())
        except Exception as error:
            return describe(error)
        return None

    async def send(self, batch: int, frames: list[Frame]) -> None:
        self._early[batch] = frames  # Ray may start calls in any order.
        while self._batch in self._early:
            self._hear(self._early.pop(self._batch))
            self._batch += 1

    async def exchange(self, batch: int, frames: list[Frame]) -> list[Frame]:
        await self.send(batch, frames)
        return await self._outbox.take()

    async def close(self) -> None:
        try:
            await parcel.held.aclose()
        finally:
            self._quarters.close()

    def _hear(self, frames: list[Frame]) -> None:
        for number, data in frames:
            line, task = self._jobs.get(number) or (Line(Stream(number, self._outbox)), None)
            try:
                message = line.stream.hear(data)
            except (pickle.UnpicklingError, ImportError, AttributeError) as error:
                line.stream.say("ended", Ended(error=portable(error)))  # Unheard, if it had ended.
                message = ("cancel",)
            match message:
                case "play", plan, job:
                    task = asyncio.create_task(self._play(line, plan, job))
                    task.add_done_callback(partial(self._report, number))
                    self._jobs[number] = line, task
                case "answer", ticket, value, failure:
                    line.answered(ticket, value, failure)
                case ("cancel",) if task:
                    task.cancel()

    async def _play(self, line: Line, plan_number: int, content: bytes) -> Ended:
        def on_reply(reply: Reply) -> None:
            line.stream.say("heard", reply.message)

        LINE.set(line)
        plan, venue = self._plans[plan_number]
        job, around = parcel.open_job(content, plan)
        episode = await venue.play(job, around, on_reply)
        owner = getattr(getattr(around, "__self__", None), "__dict__", {})
        notes = {name: value for name, value in owner.items() if not name.startswith("_")}
        return Ended(_as_stored(episode), notes)

    def _report(self, number: int, task: asyncio.Task[Ended]) -> None:
        line, _ = self._jobs.pop(number)
        try:
            line.stream.say("ended", task.result())
        except (Exception, asyncio.CancelledError) as error:
            line.stream.say("ended", Ended(error=portable(error)))


def _as_stored(episode: Episode) -> Episode:
    """With plain values for the user's own objects, and without what the driver knows already."""
    score = episode.score and replace(episode.score, extracted=_plain(episode.score.extracted))
    return replace(episode, state=_plain(episode.state), score=score, task=None, arm=None)


def _plain(value: object) -> Json:
    return msgspec.json.decode(encode(value))


class _Notices(logging.Handler):
    def __init__(self, loop: asyncio.AbstractEventLoop, outbox: Outbox) -> None:
        super().__init__(logging.WARNING)
        self._loop, self._outbox = loop, outbox

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage().encode(errors="replace")
        self._loop.call_soon_threadsafe(self._outbox.put, (NOTICES, text))
