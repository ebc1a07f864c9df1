"""A bound on calls in flight that finds a server's rate limit by itself."""

import asyncio
import math
import time
from collections import deque
from contextvars import ContextVar

# The textbook step of 1/limit would take a million calls to regain a limit in the thousands.
_MIN_STEP = 0.2


class Limiter:
    """Unlimited until the server objects; then the limit halves, and grows with each success."""

    def __init__(self) -> None:
        self.limit = math.inf
        self.last_success = -math.inf
        self._active = 0
        self._cuts = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def acquire(self) -> int:
        """Wait for a place. Returns the ticket that `slow_down` takes."""
        if not self._waiting and self._active + 1 <= self.limit:
            self._active += 1
            return self._cuts
        place = asyncio.get_running_loop().create_future()
        self._waiting.append(place)
        try:
            await place
        except asyncio.CancelledError:
            if not place.cancelled():
                self.release()
            raise
        return self._cuts

    def release(self) -> None:
        """Give a place back."""
        self._active -= 1
        while self._waiting and self._active + 1 <= self.limit:
            place = self._waiting.popleft()
            if not place.cancelled():
                self._active += 1
                place.set_result(None)

    def slow_down(self, ticket: int) -> None:
        """Halve the limit, once for all the calls that were sent before the last cut."""
        if ticket == self._cuts:
            self._cuts += 1
            self.limit = max(1.0, min(self.limit, self._active) / 2)

    def speed_up(self) -> None:
        """Raise the limit after a success."""
        self.last_success = time.monotonic()
        self.limit += max(1 / self.limit, _MIN_STEP)


SHARED: ContextVar[Limiter | None] = ContextVar("limiter", default=None)
"""Takes the place of a pool's own limiter, where several processes call one server."""
