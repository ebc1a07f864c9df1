"""The workers of one command: how many there are, and which one takes the next job."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator, Iterator
from functools import cache
from operator import attrgetter

import ray

from manyturn.core.errors import FatalError
from manyturn.runs.cluster.link import Link

log = logging.getLogger("manyturn")

_MAX_FAILED_STARTS = 3
_PATIENCE_S = 20
"""How long a share of the jobs is kept for a worker that has not started yet."""
_COUNT_EVERY_S = 5
_CLOSE_S = 5


class Crew:
    """A worker for each CPU. With `weights`, one for each GPU, or else for each machine."""

    def __init__(self, *, weights: bool) -> None:
        self._weights = weights
        self._links: list[Link] = []
        self._jobs = self._failed_starts = self._capacity = 0
        self._fault = ""
        self._resources: dict[str, float] = {}
        self._counted_at = -math.inf
        self._changed = asyncio.Event()
        self._warn = cache(log.warning)
        self._last_chance = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def seat(self, *, last_chance: bool) -> AsyncIterator[Link]:
        """The worker that is to play one job.

        Jobs take their last chance one at a time, so one that kills workers takes none with it.
        """
        async with self._last_chance if last_chance else contextlib.nullcontext():
            with self._counted():
                link = await self._choose()
                link.jobs += 1
                try:
                    yield link
                finally:
                    link.jobs -= 1

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        self._jobs += 1
        try:
            yield
        finally:
            self._jobs -= 1
            self._changed.set()

    def dismiss(self) -> None:
        links, self._links = self._links, []
        for link in links:
            link.stop()
        if closing := [link.actor.close.remote() for link in links if link.ready]:
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_S)
        for link in links:
            ray.kill(link.actor)

    async def _choose(self) -> Link:
        asked_at = time.monotonic()
        while True:
            self._hire(now := time.monotonic())
            if ready := [link for link in self._links if link.ready]:
                due = sum(link.ready or now - link.hired_at < _PATIENCE_S for link in self._links)
                if (idlest := min(ready, key=attrgetter("jobs"))).jobs < self._jobs / due:
                    return idlest
            elif not self._links:
                raise FatalError(
                    f"No worker could start: {self._fault}. "
                    "Install the same manyturn[ray] on every machine of the cluster."
                )
            elif now - asked_at > _PATIENCE_S:
                self._warn("Waiting for the cluster to have a CPU free. See: ray status")
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._changed.wait()

    def _hire(self, now: float) -> None:
        if len(self._links) >= self._jobs or self._failed_starts >= _MAX_FAILED_STARTS:
            return
        if now - self._counted_at > _COUNT_EVERY_S:  # Machines come and go.
            self._counted_at = now
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            self._resources, self._capacity = shares(nodes, weights=self._weights)
        while len(self._links) < min(self._jobs, self._capacity):
            self._links.append(Link(self._resources, self._note, self._warn))

    def _note(self, link: Link) -> None:
        if not link.lost:
            self._failed_starts = 0
        elif link in self._links:
            self._links.remove(link)
            if link.ready:
                self._warn(f"A worker on {link.host} was lost, so its episodes go on elsewhere.")
            else:
                self._failed_starts, self._fault = self._failed_starts + 1, str(link.lost)
                if any(each.ready for each in self._links):
                    self._warn(f"A worker could not start, and the others go on: {link.lost}.")
        self._changed.set()


def shares(nodes: list[dict[str, float]], *, weights: bool) -> tuple[dict[str, float], int]:
    """What each worker takes, and how many fit: at least one, which an autoscaler then sees."""
    cpus = [node["CPU"] for node in nodes if node.get("CPU", 0) >= 1]
    gpus = sum(int(min(node.get("GPU", 0), node.get("CPU", 0))) for node in nodes)
    if weights and gpus:
        return {"num_cpus": 1, "num_gpus": 1}, gpus
    each = min(cpus, default=1) if weights else 1
    return {"num_cpus": each}, max(1, sum(int(count // each) for count in cpus))
