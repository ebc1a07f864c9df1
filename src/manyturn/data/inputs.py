"""The inputs of commands that need no answer key."""

import os
from collections.abc import Iterable
from pathlib import Path

from manyturn.core.errors import InputError
from manyturn.core.tasks import Task
from manyturn.runs.taskset import TASKS, load_tasks
from manyturn.tasks.files import read_tasks


def file_named(source: str) -> Path | None:
    """The file that a source names, unless it is a family, a suite or nothing at all."""
    path = Path(source).expanduser()
    return path if not TASKS.knows(source) and os.path.exists(path) else None  # noqa: PTH110


def ungraded_tasks(source: str) -> list[Task]:
    """No scorer that a file names is built, so its tasks need no answers and it needs no trust."""
    path = file_named(source)
    return read_tasks(path) if path else list(load_tasks(source).by_version.values())


def refuse_overwriting(out: Path, sources: Iterable[str]) -> None:
    """A suite's `path=` is an input too."""
    for source in sources if os.path.exists(out) else ():  # noqa: PTH110
        path = file_named(source) or file_named(
            source.partition("path=")[2].split(",")[0] or source
        )
        if path and path.samefile(out):
            raise InputError(f"{out} is also an input. Choose another file to write.")
