"""Task files. Reading one never runs anything."""

from itertools import islice
from pathlib import Path

from manyturn.core.errors import InputError
from manyturn.core.tasks import Task
from manyturn.tasks.answer_cells import convert_answers
from manyturn.tasks.attachments import Attacher
from manyturn.tasks.formats import Hints, read_records
from manyturn.tasks.names import TASK
from manyturn.tasks.records import MAX_TASKS, TOO_MANY, Check, build_tasks


def read_tasks(path: Path, check: Check | None = None, *, trust: bool = False) -> list[Task]:
    """The tasks of a JSON Lines, JSON, CSV, TSV or YAML file.

    `check` is called on each finished task. An `InputError` from it gains the file and the line.
    Only with `trust` may the file attach images and recordings from outside its folder.
    """
    hints = Hints(known=_is_field, optional=_is_optional, as_written=True)
    rows = list(islice(read_records(path, hints), MAX_TASKS + 1))
    if not rows:
        raise InputError(
            f"{path}: There are no tasks. Add one; a table needs a header row, as in "
            "prompt,answer, with the tasks under it."
        )
    if len(rows) > MAX_TASKS:
        raise InputError(f"{path}, line {rows[-1].line}: {TOO_MANY}")
    if rows[0].delimiter:
        convert_answers(rows, path)
    numbered = ((row.line, row.record) for row in rows)
    attacher = Attacher(path.parent, anywhere=trust)
    return build_tasks(numbered, check, unit="line", source=f"{path}, ", attacher=attacher)


def _is_field(name: str) -> bool:
    """A wrapper may have an id and meta of its own, so those do not mark a task."""
    return TASK.meaning(name) not in (None, ("id", None), ("meta", None))


def _is_optional(name: str) -> bool:
    return TASK.meaning(name) not in (("prompt", None), ("answer", None))
