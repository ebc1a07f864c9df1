"""How far a run has come, on standard error: a bar in a terminal, a line now and then in a log."""

import contextlib
import sys
import time
from collections.abc import Iterator
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

_LOG_EVERY_S = 10
_BURST_S = 1


class Progress:
    """Counts episodes for the reader, and turns for the estimate of the time left."""

    def __init__(self, *, visible: bool = True) -> None:
        self._visible = visible
        self._logs = False
        self._episodes = self._finished = self._errors = self._tokens = 0
        self._turns = self._played = 0
        self._started = self._logged = time.monotonic()
        self._bursts: list[tuple[float, int]] = []
        """The first and the last two: when each began, and the turns played by its end."""

    @contextlib.contextmanager
    def showing(self, episodes: int, finished: int, turns: int) -> Iterator[None]:
        """Show work on `episodes`, of which `finished` were there, with `turns` left to play."""
        self._episodes, self._finished, self._turns = episodes, finished, turns
        self._started = self._logged = time.monotonic()
        if not self._visible:
            yield
            return
        console = Console(stderr=True, force_jupyter=False)
        if finished:
            print(f"{finished:,} of {episodes:,} episodes are already done.", file=sys.stderr)
        self._logs = not console.is_terminal
        bar = Live(console=console, get_renderable=self._bar, transient=True, redirect_stdout=False)
        with contextlib.nullcontext() if self._logs else bar:
            yield
        if turns:
            print(f"{self._counts()}, in {_clock(self._elapsed_s())}", file=sys.stderr)

    def add_turn(self) -> None:
        self._played += 1
        now = time.monotonic()
        if self._bursts and now - self._bursts[-1][0] < _BURST_S:
            self._bursts[-1] = (self._bursts[-1][0], self._played)
        else:
            self._bursts.append((now, self._played))
            del self._bursts[1:-2]
        if self._logs and now - self._logged >= _LOG_EVERY_S:
            self._logged = now
            print(self.line(), file=sys.stderr)

    def add_episode(self, turns_unplayed: int, tokens: int, *, failed: bool) -> None:
        self._turns -= turns_unplayed
        self._finished += 1
        self._errors += failed
        self._tokens = tokens

    def line(self) -> str:
        """The counts so far, and the time left once there is something to estimate it from.

        A batch's turns come in a burst. The first includes loading, and the last may not be over.
        """
        if len(self._bursts) < 3:
            return self._counts()
        (start, before), (end, after), _ = self._bursts
        left_s = (end - start) * (self._turns - self._played) / (after - before)
        return f"{self._counts()}, about {_clock(left_s)} left"

    def _counts(self) -> str:
        errors = f", {self._errors:,} in error" if self._errors else ""
        return f"{self._finished:,}/{self._episodes:,} episodes{errors}, {self._tokens:,} tokens"

    def _elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def _bar(self) -> Table:
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(self._turns, self._played, width=24), self.line())
        return row


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
