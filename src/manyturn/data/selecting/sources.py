"""Telling tasks from conversations, and reading either with a name for each."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.data.inputs import file_named, ungraded_tasks
from manyturn.runs.database import is_run
from manyturn.runs.logs import read_conversations
from manyturn.runs.logs.reading import Logs, open_logs
from manyturn.tasks.formats import Hints
from manyturn.tasks.formats.stream import stream_files
from manyturn.tasks.names import TASK
from manyturn.tasks.normalise import normalise

TELL_EVERY = 10_000


@dataclass(frozen=True, slots=True)
class Source:
    """Tasks in memory, a log that was parsed once into a temporary file, or else a run."""

    name: str
    tasks: list[Task] | None = None
    logs: Logs | None = None

    def __iter__(self) -> Iterator[tuple[str, Task | Episode]]:
        if self.tasks is not None:
            yield from ((f"{self.name}, task {task.id}", task) for task in self.tasks)
        elif self.logs is not None:
            yield from chain.from_iterable(self.logs.by_file())
        else:
            for number, episode in enumerate(read_conversations(Path(self.name).expanduser()), 1):
                yield f"{self.name}, episode {number}", episode


def open_source(
    name: str, stack: ExitStack, tell: Callable[[str], None], *, prefer_logs: bool = False
) -> Source:
    """Rows of questions and answers can be read either way, and are tasks by default."""
    path = file_named(name)
    if path is None:
        return Source(name, ungraded_tasks(name))
    if not path.is_file():
        raise InputError(f"{name} is a folder or a pipe. Name the files themselves.")
    if is_run(path):
        return Source(name)
    record = _first_record(path)
    first = _as_task(record)
    if (first and first.turns) or (_has_answer_key(record) and not prefer_logs):
        return Source(name, ungraded_tasks(name))

    def on_read(count: int) -> None:
        if count % TELL_EVERY == 0:
            tell(f"Read {count:,} conversations of {name}")

    try:
        return Source(name, logs=stack.enter_context(open_logs([path], on_read=on_read)))
    except InputError as as_log:
        try:
            return Source(name, ungraded_tasks(name))
        except InputError as as_tasks:
            if first or str(as_log) == str(as_tasks):
                raise
            raise InputError(f"{as_log}\nNor is it a task file. {as_tasks}") from as_log


def _first_record(path: Path) -> dict[str, Json]:
    hints = Hints(known=lambda name: TASK.meaning(name) is not None)
    with suppress(InputError):
        for _, items in stream_files(path, hints, re.compile("")):
            record = next((item.value for item in items), None)
            return record if isinstance(record, dict) else {}
    return {}


def _as_task(record: dict[str, Json]) -> Task | None:
    with suppress(InputError):
        return normalise(record)
    return None


def _has_answer_key(record: dict[str, Json]) -> bool:
    """By its fields, so that a blank cell does not decide. An `output` is what a model wrote."""
    fields = {
        meaning[0]
        for name, value in record.items()
        if (meaning := TASK.meaning(name)) and name.lower() != "output"
        if meaning[0] != "prompt" or not isinstance(value, list)
    }
    return "answer" in fields and not fields.isdisjoint({"prompt", "shards", "shard"})
