"""Results go to standard output, and everything else to standard error."""

import contextlib
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from manyturn.core.errors import FatalError, InputError
from manyturn.core.text import printable
from manyturn.core.whole_file import write_whole

if TYPE_CHECKING:
    from rich.console import Console

    from manyturn.analysis.page import Page
    from manyturn.analysis.report import Analysis

T = TypeVar("T")


class Exit(IntEnum):
    DONE = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3


class NoticeHandler(logging.Handler):
    """Shows the library's warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        notify(f"Note: {record.getMessage()}")


def notify(text: str) -> None:
    print(printable(text), file=sys.stderr)


@contextlib.contextmanager
def stdout_reserved() -> Iterator[None]:
    """For good, send to standard error what C code, child processes and exit handlers print."""
    results = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    with results, contextlib.redirect_stdout(results):
        yield


def until_stopped(work: Callable[[], T]) -> tuple[T | None, str]:
    """The result of long work, or else the words that say why it stopped."""
    try:
        # What the user's own code prints must not end up inside the JSON.
        with contextlib.redirect_stdout(sys.stderr):
            return work(), ""
    except FatalError as error:
        return None, f"Stopped: {error}"
    except KeyboardInterrupt:
        return None, "Interrupted. What was done is saved; the same command resumes it."


def console() -> "Console":
    from rich.console import Console

    return Console(width=None if sys.stdout.isatty() or "COLUMNS" in os.environ else 100)


def print_json(value: object, notes: Iterable[str] = ()) -> None:
    print(json.dumps(value, indent=2))
    for note in notes:
        notify(f"Note: {note}")


def print_page(page: "Page") -> None:
    from manyturn.analysis.render import to_terminal

    screen = console()
    for part in to_terminal(page):
        screen.print(part)


def print_analysis(analysis: "Analysis", *, as_json: bool) -> None:
    if as_json:
        print_json(analysis.to_dict(), analysis.caveats)
    else:
        from manyturn.analysis.report import Report

        console().print(Report(analysis))


def write_file(path: Path, pieces: Iterable[str], *, source: Path) -> None:
    """Write a file whole or not at all, and never over the run that it is made from."""
    if path.exists() and source.exists() and path.samefile(source):
        raise InputError(f"{path} is the run itself. Choose another file to write.")
    write_whole(path, pieces)
    notify(f"Wrote {path}")
