"""How training is going, on standard error: a live view in a terminal, a line a step in a log."""

import contextlib
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from statistics import fmean

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from manyturn.analysis.phrases import points
from manyturn.core.text import printable
from manyturn.training.samples import Figures
from manyturn.training.watching.figures import has_trained

_WIDTH = 32
_BLOCKS, _ASCII_BLOCKS = "▁▂▃▄▅▆▇█", "_.-~=+*#"
_HELD_OUT = "held_out/"
_TICK_S = 10
_ALWAYS = {
    "accuracy": "accuracy {:.0%}",
    "margin": "margin {:z.3f}",
    "epoch": "epoch {:.2f}",
    "reward": "reward {:z.3f}",
    "flat_groups": "flat groups {:.0%}",
    "entropy": "entropy {:.3f}",
    "grad_norm": "gradient {:.3g}",
}
_UNLESS_ZERO = {
    "kl": "kl {:.3g}",
    "truncated_by_tokens": "cut off {:.0%}",
    "unscored": "unscored {:,.0f}",
}


class Ticker:
    """Says how far some slow preparation has come, now and then. `text` takes the count."""

    def __init__(self, text: str, *, visible: bool) -> None:
        self._text, self._visible, self._said = text, visible, time.monotonic()

    def __call__(self, count: int) -> None:
        if self._visible and time.monotonic() - self._said >= _TICK_S:
            self._said = time.monotonic()
            say(self._text.format(count))


class Display:
    """Shows nothing unless `visible`. It follows the score if `rewarded`, or else the loss."""

    def __init__(self, steps: int, *, visible: bool = True, rewarded: bool = True) -> None:
        self._steps, self._visible = steps, visible
        self._lead = "score" if rewarded else "loss"
        self._history: list[Figures] = []
        self._held_out = self._doing = ""
        self._logs = self._ascii = False
        self._durations_s: deque[float] = deque(maxlen=20)
        self._step_started = time.monotonic()

    @contextlib.contextmanager
    def showing(self, history: Sequence[Figures]) -> Iterator[None]:
        """Show the steps that follow those of `history`."""
        if not self._visible:
            yield
            return
        for figures in history:
            self._keep(figures, figures.get("sampling_s", 0) + figures.get("update_s", 0))
        started = self._step_started = time.monotonic()
        if done := len(history):
            say(f"Resuming after step {done:,} of {self._steps:,}.")
        console = Console(stderr=True, force_jupyter=False)
        self._logs, self._ascii = not console.is_interactive, console.options.ascii_only
        view = Live(
            console=console,
            get_renderable=self._view,
            refresh_per_second=2,
            transient=True,
            redirect_stdout=False,
        )
        with contextlib.nullcontext() if self._logs else view:
            yield
        if len(self._history) > done:
            took = _duration(time.monotonic() - started)
            curve = f"{self._lead.title()} {self._curve()}"
            say(f"Trained to step {len(self._history):,} in {took}. {curve}")

    def doing(self, activity: str) -> None:
        self._doing = activity

    def add(self, figures: Figures) -> None:
        """A step has ended."""
        now = time.monotonic()
        self._keep(figures, now - self._step_started)
        self._step_started = now
        if self._logs:
            lead = f"{self._lead} {self._number(figures.get(self._lead))}"
            words = [lead, _figures(figures), _held_out(figures), self._time_left()]
            say(f"step {len(self._history):,}/{self._steps:,}: {_joined(words)}")

    def _keep(self, figures: Figures, duration_s: float) -> None:
        self._history.append(figures)
        self._durations_s.append(duration_s)
        if scores := _held_out(figures):
            self._held_out = f"at step {len(self._history):,}: {scores}"

    def _time_left(self) -> str:
        steps_left, durations_s = self._steps - len(self._history), list(self._durations_s)
        if not (steps_left and durations_s):
            return ""
        step_s = fmean(durations_s)
        spent_s = min(step_s, time.monotonic() - self._step_started)
        return f"about {_duration(steps_left * step_s - spent_s)} left"

    def _curve(self) -> str:
        values = [figures[self._lead] for figures in self._history if self._lead in figures]
        top = 1.0 if self._lead == "score" else max([1e-9, *values])
        shares = [max(0.0, value) / top for value in values]
        line = sparkline(shares, _ASCII_BLOCKS if self._ascii else _BLOCKS)
        return f"{line} {self._number(values[-1])}" if values else points(None)

    def _number(self, value: float | None) -> str:
        return points(value) if value is None or self._lead == "score" else f"{value:z.3f}"

    def _view(self) -> Group:
        done = len(self._history)
        step = f"step {min(done + 1, self._steps):,}/{self._steps:,}"
        top = Table.grid(padding=(0, 1))
        top.add_row(
            ProgressBar(self._steps, done, width=_WIDTH),
            Text(_joined([step, self._doing, self._time_left()])),
        )
        if not done:
            return Group(top)
        lines = [
            Text.assemble(f"{self._lead} ", (self._curve(), "cyan")),
            Text(_figures(self._history[-1]), "dim"),
            Text(self._held_out),
        ]
        return Group(top, *filter(None, lines))


def sparkline(scores: Sequence[float], blocks: str = _BLOCKS) -> str:
    """On a fixed scale from 0 to 1, so that noise looks like noise. Long runs are averaged."""
    count = min(len(scores), _WIDTH)
    spans = (
        scores[i * len(scores) // count : (i + 1) * len(scores) // count] for i in range(count)
    )
    return "".join(blocks[min(len(blocks) - 1, int(fmean(span) * len(blocks)))] for span in spans)


def _figures(figures: Figures) -> str:
    words = [f"stage {figures['stage'] + 1:.0f}"] if figures.get("stage") else []
    words += [form.format(figures[name]) for name, form in _ALWAYS.items() if name in figures]
    words += [
        form.format(figures[name]) for name, form in _UNLESS_ZERO.items() if figures.get(name)
    ]
    return _joined([*words, "" if has_trained(figures) else "nothing trained"])


def _held_out(figures: Figures) -> str:
    return _joined(
        [
            f"held-out {printable(name.removeprefix(_HELD_OUT))} {points(score)}"
            for name, score in figures.items()
            if name.startswith(_HELD_OUT)
        ]
    )


def _joined(words: Sequence[str]) -> str:
    return ", ".join(filter(None, words))


def _duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min" if seconds >= 90 else f"{seconds:.0f} s"


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
