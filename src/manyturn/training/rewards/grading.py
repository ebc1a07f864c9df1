"""Working out each sample's components. One that fails leaves its sample unscored, never 0."""

import logging
import math
import uuid
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from manyturn.context.resources import Resources
from manyturn.core.errors import FatalError
from manyturn.core.tasks import Task
from manyturn.core.text import printable
from manyturn.core.usercode import describe_user_error
from manyturn.runs.recording import Recorder
from manyturn.training.recipe import Recipe
from manyturn.training.rewards.case import Case
from manyturn.training.rewards.combining import combine
from manyturn.training.rewards.components import Component
from manyturn.training.samples import Sample

if TYPE_CHECKING:
    from manyturn.training.model.policy import Policy
    from manyturn.training.playing.cast import Cast

log = logging.getLogger("manyturn")

MAX_FAILURES_IN_A_ROW = 100


class Rewards:
    """A recipe's rewards. Making it checks them, and spends nothing."""

    def __init__(self, recipe: Recipe, cast: "Cast") -> None:
        self._recipe = recipe
        self._components = [Component.checked(each.use, cast) for each in recipe.components]
        self.parts = [each.part for each in self._components]
        self._scorer = cast.stages[0].scorer
        self._loaded = cast.resources.loaded
        self._salt = uuid.uuid4().hex
        self._warned: set[str] = set()
        self._failures_in_a_row = 0

    def grader(self, policy: "Policy", recorder: Recorder) -> Callable[[Sample], Awaitable[Sample]]:
        """A function that fills in a sample's `components`, or leaves it out as unscored."""
        recorded = Resources(self._loaded, partial(recorder.wrap, arm_id="reward"))
        return partial(self._grade, policy, recorded)

    def combine(self, samples: Sequence[Sample]) -> list[Sample]:
        """Fill in `rewards`, for the samples that have components."""
        return combine(self._recipe.components, samples)

    async def _grade(self, policy: "Policy", recorded: Resources, sample: Sample) -> Sample:
        episode = sample.episode
        if episode.score is None:
            return _unscored(sample)
        assert episode.task is not None
        if not episode.turns:
            self._note_failure("The episode", episode.task, f"no reply ({episode.ending.reason})")
            return _unscored(sample)
        played = episode, episode.task, episode.score.value, sample.steps[1:]
        case = Case(*played, self._scorer, policy, recorded.model, self._recipe.seed, self._salt)
        components = await self._components_of(case)
        if case.calls:
            *earlier, last = episode.turns
            turns = (*earlier, replace(last, calls=(*last.calls, *case.calls)))
            sample = replace(sample, episode=replace(episode, turns=turns))
        return replace(sample, components=components) if components else _unscored(sample)

    async def _components_of(self, case: Case) -> tuple[tuple[float, ...], ...]:
        components = []
        for component in self._components:
            subject = f"The reward {component.part.spec}"
            try:
                result = await component.call(case)
            except FatalError:
                raise
            except (Exception, SystemExit) as error:
                self._note_failure(subject, case.task, describe_user_error(error))
                return ()
            values = component.per_turn(result, len(case.turns))
            if not math.isfinite(total := sum(values)):
                self._note_failure(subject, case.task, f"it gave {total}")
                return ()
            components.append(values)
        self._failures_in_a_row = 0
        return tuple(components)

    def _note_failure(self, subject: str, task: Task, cause: str) -> None:
        failure = printable(f"{subject} failed on task {task.id!r}: {cause.rstrip('.')}.")
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            raise FatalError(
                f"{MAX_FAILURES_IN_A_ROW} episodes in a row got no reward. {failure} "
                "Mend that, and run the same command to resume."
            )
        if subject not in self._warned:
            self._warned.add(subject)
            log.warning(f"{failure} Such episodes are left out, and count as unscored.")


def _unscored(sample: Sample) -> Sample:
    return replace(sample, components=(), left_out="unscored", in_baseline=False)
