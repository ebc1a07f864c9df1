"""Writing tasks as a file that reads back whole."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from manyturn.core.errors import InputError
from manyturn.core.tasks import Task

_SUFFIXES = (".jsonl", ".ndjson", ".json")


def check_task_file(path: Path) -> None:
    """Refuse, before any work, a name that tasks should not be written to."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'tasks.jsonl'}")
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"Tasks are written as JSON Lines or JSON, and {path} is named as neither. "
            f"Try {path.with_suffix('.jsonl')}"
        )


def fits_a_file(task: Task) -> bool:
    """A file cannot name an environment or tools. It is played by these protocols unasked."""
    return task.protocol in (None, "full", "sharded", "script") and task.tools is None


def task_lines(tasks: Iterable[Task], path: Path) -> Iterator[str]:
    """The text of the file: a task a line, inside one array if the name ends in `.json`."""
    lines = (msgspec.json.encode(replace(task, protocol=None)).decode() for task in tasks)
    if path.suffix.lower() != ".json":
        yield from (f"{line}\n" for line in lines)
        return
    yield "["
    yield from (f"{',' * (at > 0)}\n{line}" for at, line in enumerate(lines))
    yield "\n]\n"
