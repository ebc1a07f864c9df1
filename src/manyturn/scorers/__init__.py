"""Scorers, and the choice of one for each task."""

from collections.abc import Sequence

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Scorer
from manyturn.core.messages import Json, Message
from manyturn.core.registry import Registry
from manyturn.core.specs import spec_name
from manyturn.core.tasks import Task
from manyturn.scorers import (
    actions,
    choice,
    custom,
    instructions,
    judging,
    matching,
    naming,
    numeric,
    patterns,
    refers,
    structured,
    written_calls,
)
from manyturn.scorers.judging.scorer import JudgeModel
from manyturn.scorers.numbers import parse_number
from manyturn.scorers.running import code, sql

__all__ = ["SCORERS", "TaskScorer", "scorer_name", "scorer_spec"]

SCORERS: Registry[Scorer] = Registry(
    "scorers",
    {
        "exact": matching.exact,
        "contains": naming.contains,
        "number": numeric.number,
        "choice": choice.choice,
        "regex": patterns.regex,
        "set": naming.item_set,
        "json": structured.json_value,
        "f1": matching.f1,
        "refers": refers.refers,
        "code": code.code,
        "sql": sql.sql,
        "written-calls": written_calls.written_calls,
        **actions.SCORERS,
        **instructions.SCORERS,
        "judge": judging.judge,
        "py": custom.py,
    },
)


def scorer_spec(task: Task) -> str:
    """The task's own scorer, else `number` for a numeric answer, else `contains`."""
    if task.scorer and task.scorer.strip():
        return task.scorer
    text = "" if isinstance(task.answer, list | tuple | dict) else str(task.answer)
    is_numeric = any(map(str.isdigit, text)) and parse_number(text) is not None
    return "number" if is_numeric else "contains"


def scorer_name(task: Task) -> str:
    """The name in `scorer_spec`, without its options."""
    return spec_name(scorer_spec(task).strip()).lower()


class TaskScorer:
    """Grades each task with the scorer that it names."""

    def __init__(self) -> None:
        self._built: dict[str, Scorer] = {}
        self._judges: dict[str, JudgeModel] = {}

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        """Grade the conversation so far."""
        return await self._scorer(task).score(task, messages, state)

    def check(self, task: Task) -> None:
        """Raise `InputError` if the task, or a checked turn of its script, cannot be graded."""
        if task.protocol and task.answer is None and task.scorer is None:
            return  # Its environment does the scoring.
        if not task.checks():
            raise InputError(f"Task {task.id!r} checks none of its turns. Give one an answer.")
        turns = [f", turn {at}" for at, turn in enumerate(task.turns, 1) if turn.checked]
        for where, each in zip(turns or [""], task.checks(), strict=True):
            try:
                if check := getattr(self._scorer(each), "check", None):
                    check(each)
            except InputError as error:
                raise InputError(f"Task {task.id!r}{where}: {error}") from error

    def revision(self, task: Task) -> str:
        """A hash of the user's source, judges and rubrics behind the task's scorers, if any."""
        revisions = {getattr(self._scorer(each), "revision", "") for each in task.checks()} - {""}
        return digest(sorted(revisions)) if revisions else ""

    def _scorer(self, task: Task) -> Scorer:
        spec = scorer_spec(task)
        if spec not in self._built:
            built = self._built[spec] = SCORERS.find(_in_known_case(spec.strip())).build()
            if isinstance(built, judging.Judge):
                built.loaded = self._judges
        return self._built[spec]


def _in_known_case(spec: str) -> str:
    """Spreadsheets capitalise the first word of a cell."""
    if SCORERS.knows(spec) and not spec.lower().startswith("py:"):
        return spec
    name = "py" if spec.lower().startswith("py:") else spec_name(spec)
    known = {each.lower(): each for each in SCORERS.names()}
    return known.get(name.lower(), name) + spec[len(name) :]
