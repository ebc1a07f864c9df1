"""The scorer `judge`."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError, ModelError
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Model
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.models import load_model, version_of
from manyturn.scorers.judging.grading import grade, refuse_pairwise
from manyturn.scorers.judging.rubric_files import load_rubric

PROMPTS_VERSION = 1
"""Raise it when the same judge and rubric would grade otherwise, or old grades will be kept."""


def load_judge(spec: str) -> Model:
    """The model that a spec names, set up to give probabilities if its server can."""
    from manyturn.scorers.judging.servers import with_rivals

    return with_rivals(load_model(spec))


class JudgeModel(NamedTuple):
    spec: str
    model: Model
    version: str
    """A hash of all that decides its replies."""

    @classmethod
    def load(cls, spec: str) -> "JudgeModel":
        model = load_judge(spec)
        return cls(spec, model, version_of(model))


class Session(NamedTuple):
    """How a run has its judges asked."""

    record: Callable[[JudgeModel], Model]
    salt: str


# A scorer's interface has no place for the run, and a judge may sit deep inside another scorer.
_session: ContextVar[Session | None] = ContextVar("judging", default=None)


@contextlib.contextmanager
def judging_in(session: Session) -> Iterator[None]:
    token = _session.set(session)
    try:
        yield
    finally:
        _session.reset(token)


def judge(*, model: str | None = None, rubric: str = "quality") -> "Judge":
    """A model grades the reply by a rubric: a name, a file or words. See: manyturn list rubrics"""
    if not model:
        raise InputError(
            "No model judges unless you name it. Add one, as in: "
            f"--scorer 'judge:model=[openai:gpt-4o-mini],rubric=[{rubric[:60]}]'"
        )
    return Judge(model, rubric)


class Judge:
    """A verdict that cannot be read is an error, never a zero."""

    def __init__(self, model: str, rubric: str) -> None:
        self.rubric = load_rubric(rubric)
        refuse_pairwise(self.rubric)
        self.loaded: dict[str, JudgeModel] = {}
        """Scorers that are given the same one share their models."""
        self._spec = model.strip()

    @property
    def model(self) -> JudgeModel:
        if self._spec not in self.loaded:
            self.loaded[self._spec] = JudgeModel.load(self._spec)
        return self.loaded[self._spec]

    @property
    def revision(self) -> str:
        return digest(self.model.version, self.rubric.version, PROMPTS_VERSION)

    def check(self, task: Task) -> None:
        """Raise `InputError` if the model cannot be loaded, or the task lacks its checklist."""
        _ = self.model
        if self.rubric.needs_checklist:
            self.rubric.items_for(task)

    def recorded(self) -> tuple[Model, str]:
        """The model as the present run has it asked, and the salt of its retries."""
        record, salt = _session.get() or Session(lambda judge: judge.model, "")
        return record(self.model), salt

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        model, salt = self.recorded()
        result = await grade(model, self.rubric, messages, task, salt=salt)
        if result.score is None:
            raise ModelError(result.problem)
        if self.rubric.kind == "checklist":
            return Score(result.score, [answer.verdict == "yes" for answer in result.answers])
        low, high = self.rubric.scale
        rating = round(low + result.score * (high - low), 6)
        return Score(result.score, rating, {"rating": rating})
