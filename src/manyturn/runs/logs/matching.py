"""Which task a logged conversation answers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.core.tasks import Task
from manyturn.runs.logs.conversation import first_request
from manyturn.tasks.formats.values import excerpt

_PREFIX = re.compile(r".*[/:]")


class Matcher:
    """By what the user said, and else by id. Row numbers make poor ids, so the words come first."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._by_opening: dict[str, list[Task]] = defaultdict(list)
        self._by_id: dict[str, Task] = {}
        self._by_number: dict[str, list[Task]] = defaultdict(list)
        for task in tasks:
            self._by_id[task.id] = task
            self._by_number[_PREFIX.sub("", task.id)].append(task)
            for opening in {form[0] for form in _forms(task)}:
                self._by_opening[opening].append(task)

    def task_of(self, episode: Episode) -> Task:
        """Raises `InputError` if it is none of them, or might be several."""
        assert episode.task is not None
        said = [_plain(message.text) for message in episode.messages if message.role == "user"]
        name, opening = episode.task.id, said[0] if said else ""
        alike = self._by_opening.get(opening, [])
        whole = [task for task in alike if any(said == form for form in _forms(task))]
        for found in ([task for task in alike if task.id == name], whole, alike):
            if len(found) == 1:
                return found[0]
        numbered = self._by_number.get(name, [])
        task = self._by_id.get(name) or (numbered[0] if len(numbered) == 1 else None)
        if task and _may_be(task, opening, is_row_number=name.isdecimal()):
            return task
        if alike:
            raise InputError(
                f"{len(alike)} tasks open with {excerpt(opening)}, and no id tells which"
            )
        words = f"the prompt {excerpt(first_request(episode.messages))}"
        raise InputError(f"no task has {words if said else f'the id {name!r}'}")


def _may_be(task: Task, opening: str, *, is_row_number: bool) -> bool:
    """A log may wrap the task in a template, and a simulated user words it anew."""
    forms = _forms(task)
    wrapped = any(form[0] in opening or opening in form[0] for form in forms)
    return not is_row_number or wrapped or not forms


def _forms(task: Task) -> list[Sequence[str]]:
    """The user's messages, in each way that the task may have been put."""
    forms = [task.prompt], task.shards, [turn.user for turn in task.turns]
    return [list(map(_plain, form)) for form in forms if form and form[0]]


def _plain(text: str) -> str:
    return " ".join(text.split())
