"""What the built-in scorers share: the reply's text going in, and the task's answer read."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message, split_reasoning
from manyturn.core.tasks import Task


@dataclass(frozen=True, slots=True)
class TextScorer:
    """A scorer made of a pure function, which raises `InputError` for a task it cannot grade."""

    grade: Callable[[str, Task], Score]

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        """Grade the last reply."""
        return self.grade(last_reply(messages), task)

    def check(self, task: Task) -> None:
        """Raise `InputError` for a task that cannot be graded."""
        self.grade("", task)


def last_reply(messages: Sequence[Message]) -> str:
    """The text of the last assistant message, without its reasoning."""
    for message in reversed(messages):
        if message.role == "assistant":
            return split_reasoning(Message("assistant", message.text)).text
    return ""


def required_answer(task: Task) -> Json:
    """The task's answer, which must be there."""
    answer = task.answer
    if answer is None or (isinstance(answer, str) and not answer.strip()):
        raise InputError(
            "There is no answer. Add one, or name a scorer of your own (py:FILE:NAME)."
        )
    return answer


def spellings(task: Task) -> list[str]:
    """The answer as texts: one, or each entry of a list, which may be written as JSON."""
    answer = required_answer(task)
    if isinstance(answer, str) and answer.lstrip().startswith("["):
        try:
            answer = msgspec.json.decode(answer)
        except (msgspec.DecodeError, RecursionError):
            return [answer]
    entries = list(answer) if isinstance(answer, list | tuple | set | frozenset) else [answer]
    if any(entry is None or isinstance(entry, dict | list | tuple) for entry in entries):
        raise InputError("The answer is not a text or a list of texts. Use the scorer json.")
    if not entries:
        raise InputError("The answer is an empty list. Add an entry.")
    return [str(entry) for entry in entries]


def items(task: Task) -> list[str]:
    """The answer as a list, which a table's cell gives with `|`, `;` or `,` between the items."""
    entries = spellings(task)
    if entries != [task.answer] or task.answer in task.choices:
        return entries
    separator = next((each for each in (r"\|", ";", "\n") if re.search(each, entries[0])), ",")
    return [item.strip() for item in re.split(separator, entries[0]) if item.strip()] or entries
