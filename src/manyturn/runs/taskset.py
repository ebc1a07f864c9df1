"""The tasks of a command, from a file, run, generator, suite or list, ready to be scored."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from msgspec.structs import replace

from manyturn.core.errors import InputError, ManyturnError, suggest
from manyturn.core.hashing import digest
from manyturn.core.registry import Registry
from manyturn.core.specs import needs_trust, spec_name
from manyturn.core.tasks import Task
from manyturn.core.usercode import describe_user_error
from manyturn.envs.catalogue import ENVIRONMENTS, PROTOCOLS
from manyturn.envs.toolset import Toolset
from manyturn.runs.ask_or_act import whole_pairs
from manyturn.runs.database import is_run
from manyturn.runs.instances import instances_of_env
from manyturn.runs.logged_tasks import logged_tasks
from manyturn.scorers import TaskScorer
from manyturn.suites import SUITES
from manyturn.tasks.families import FAMILIES
from manyturn.tasks.families.pictures import PICTURE_FAMILIES
from manyturn.tasks.files import read_tasks
from manyturn.tasks.records import make_tasks

Records: TypeAlias = Iterable[Task | Mapping[str, Any]]
TaskSource: TypeAlias = str | os.PathLike[str] | Records

TASKS: Registry[Records] = Registry(
    "tasks", {**FAMILIES, **PICTURE_FAMILIES, **ENVIRONMENTS, **SUITES}
)


@dataclass(frozen=True, slots=True)
class TaskSet:
    """Tasks by a hash of their content and of the code that they name, and where they came from."""

    by_version: Mapping[str, Task]
    scorer: TaskScorer
    source: str
    source_ids: Set[str]
    """The ids of all that the source holds, beyond any limit too."""

    def part(self, start: int, stop: int) -> "TaskSet":
        chosen = dict(islice(self.by_version.items(), start, stop))
        return TaskSet(chosen, self.scorer, self.source, self.source_ids)


def load_tasks(
    source: TaskSource,
    *,
    scorer: str | None = None,
    limit: int | None = None,
    trust: bool = False,
    protocols: Sequence[str] = (),
) -> TaskSet:
    """Read and check tasks. `scorer` takes the place of each task's own.

    Tasks need no answer if all of `protocols` do their own scoring.
    """
    grader = TaskScorer()
    graded = not protocols or any("scorer" in PROTOCOLS.find(spec).wants for spec in protocols)

    def check(task: Task) -> None:
        if graded:
            grader.check(_with_scorer(task, scorer))

    def check_untrusted(task: Task) -> None:
        if scorer is None:
            _refuse_code(task)
        check(task)

    if isinstance(source, str) and TASKS.knows(source):
        origin, tasks = source, _generate(source, check)
    elif isinstance(source, str | os.PathLike):
        path = _existing(os.fspath(source))
        origin, each = str(path.resolve()), check if trust else check_untrusted
        if is_run(path):
            # It is read only as far as the limit, so what lies beyond must not count as lost.
            origin += f"\n{limit}" if limit else ""
            tasks = logged_tasks(path, limit, each)
        else:
            tasks = read_tasks(path, each, trust=trust)
    else:
        origin, tasks = "python", make_tasks(source, check)
    if not tasks:
        raise InputError("There are no tasks to run. Give at least one.")
    chosen, tools = whole_pairs([_with_scorer(task, scorer) for task in tasks[:limit]]), Toolset()
    by_version = {
        digest(task, grader.revision(task) + tools.revision(task)): task for task in chosen
    }
    return TaskSet(by_version, grader, origin, {task.id for task in tasks})


def _generate(spec: str, check: Callable[[Task], None]) -> list[Task]:
    if instances := instances_of_env(spec):
        return make_tasks(instances, check)
    part = TASKS.find(spec)
    try:
        records = list(part.build())
    except ManyturnError:
        raise
    except Exception as error:
        raise InputError(f"{spec} failed to make tasks: {describe_user_error(error)}") from error
    return make_tasks(records, check)


def _existing(text: str) -> Path:
    path = Path(text).expanduser()
    name = spec_name(text)
    if not os.path.exists(path) and len(name) > 1 and not set(name) & set("./\\"):  # noqa: PTH110
        raise InputError(
            f"{text!r} is neither a file nor a known set of tasks. {suggest(name, TASKS.names())}"
        )
    return path


def _with_scorer(task: Task, scorer: str | None) -> Task:
    if scorer is None:
        return task
    turns = tuple(replace(turn, scorer=scorer) if turn.checked else turn for turn in task.turns)
    return replace(task, scorer=scorer, turns=turns)


def _refuse_code(task: Task) -> None:
    for spec in (task.scorer, *(turn.scorer for turn in task.turns)):
        if spec is not None and needs_trust(spec):
            raise InputError(
                f"The scorer {spec!r} would run code, or use an address or a key, that this file "
                "names. If you trust the file, pass --trust (in Python, trust=True)."
            )
