"""How many CPU threads a step uses, and how they wait for each other.

A step has hundreds of short parallel parts. Threads that sleep between them are slow to wake, and
threads that spin are many times slower when they must share a core. So they spin for about
0.1 ms before they sleep, and there are never more of them than free cores.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path

_WINDOW_S = 0.25
_CPU_TIMES = Path("/proc/stat")


def spin_briefly() -> None:
    """Set how OpenMP's threads wait, unless the user has. It counts only before torch loads."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")


class Throttle:
    """Follows the number of cores that other processes leave free. Only Linux tells it."""

    def __init__(self, most: int, set_threads: Callable[[int], None]) -> None:
        self._most = self._threads = most
        self._set_threads = set_threads
        self._since, self._free_s = time.monotonic(), _free_seconds()

    def adjust(self) -> None:
        """Call it between steps."""
        now = time.monotonic()
        if self._free_s is None or now - self._since < _WINDOW_S:
            return
        if (free_s := _free_seconds()) is not None:
            self._use(round((free_s - self._free_s) / (now - self._since)))
        self._since, self._free_s = now, free_s

    def restore(self) -> None:
        """Leave the process as it was."""
        self._use(self._most)

    def _use(self, threads: int) -> None:
        threads = max(1, min(self._most, threads))
        if threads != self._threads:
            self._set_threads(threads)
            self._threads = threads


def _free_seconds() -> float | None:
    """The time that our cores have been idle or at work for this process."""
    try:
        ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        rows = map(str.split, _CPU_TIMES.read_text("utf-8").splitlines())
        idle = [int(row[4]) + int(row[5]) for row in rows if row[0] in ours]
    except (AttributeError, OSError, ValueError, IndexError):
        return None
    if len(idle) < len(ours) or not any(idle):  # Some containers show other cores, or zeros.
        return None
    return sum(idle) / os.sysconf("SC_CLK_TCK") + time.process_time()
