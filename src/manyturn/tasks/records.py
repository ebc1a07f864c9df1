"""From records to checked tasks."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from msgspec.structs import replace

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.tasks.attachments import Attacher
from manyturn.tasks.fields import as_mapping
from manyturn.tasks.ids import with_ids
from manyturn.tasks.normalise import normalise

MAX_TASKS = 1_000_000
TOO_MANY = f"The limit is {MAX_TASKS:,} tasks. Split them up."

Check: TypeAlias = Callable[[Task], None]


def make_tasks(
    records: Iterable[Mapping[str, Json] | Task], check: Check | None = None
) -> list[Task]:
    """Tasks from records given in Python, by the rules of task files."""
    if isinstance(records, Mapping | Task | str) or not isinstance(records, Iterable):
        raise InputError(
            f"Tasks must be a list of dicts or Tasks, not one {type(records).__name__}."
        )
    tasks = build_tasks(enumerate(records, 1), check, unit="task")
    if not tasks:
        raise InputError("There are no tasks. Give at least one.")
    return tasks


def _task(record: object, attacher: Attacher) -> Task:
    """Only a `Task` made in Python can name an environment or tools; a file cannot."""
    if not isinstance(record, Task):
        return normalise(as_mapping(record, "A task"), attacher)
    if record.protocol and not (record.prompt or record.shards or record.turns):
        return record
    own = {name: getattr(record, name) for name in ("protocol", "tools", "temperature")}
    plain = as_mapping(replace(record, **dict.fromkeys(own)), "A task")
    return replace(normalise(plain, attacher), **own)


def build_tasks(
    records: Iterable[tuple[int, object]],
    check: Check | None,
    *,
    unit: str,
    source: str = "",
    attacher: Attacher | None = None,
) -> list[Task]:
    """Tasks from numbered records. An error starts with the source, the unit and the number."""

    def placed(error: object, number: int) -> InputError:
        return InputError(f"{source}{unit} {number}: {error}")

    attacher = attacher or Attacher()
    drafts: list[Task] = []
    numbers: list[int] = []
    given: dict[str, int] = {}
    for number, record in records:
        if len(drafts) == MAX_TASKS:
            raise placed(TOO_MANY, number)
        try:
            task = _task(record, attacher)
        except InputError as error:
            raise placed(error, number) from error
        if task.id in given:
            taken = f"The id {task.id!r} is also that of {unit} {given[task.id]}."
            raise placed(f"{taken} Give each task its own, or leave ids out.", number)
        if task.id:
            given[task.id] = number
        drafts.append(task)
        numbers.append(number)
    tasks = with_ids(drafts)
    if check:
        for number, task in zip(numbers, tasks, strict=True):
            try:
                check(task)
            except InputError as error:
                raise placed(error, number) from error
    return tasks
