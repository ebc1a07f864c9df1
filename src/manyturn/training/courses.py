"""What differs between jobs: where samples come from, and what tells better from worse.

The policy plays for rewards, or plays for a teacher to score, or studies data.
"""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Protocol

from manyturn.runs.recording import Recorder
from manyturn.training.learning.crediting import Credit
from manyturn.training.learning.loss import Loss
from manyturn.training.model.folder import Folder
from manyturn.training.model.policy import Policy
from manyturn.training.offline.dataset import Dataset
from manyturn.training.offline.supply import DataSupply
from manyturn.training.playing.cast import Cast
from manyturn.training.playing.filters import Filters
from manyturn.training.playing.group import Rewarded
from manyturn.training.playing.rollouts import Rollouts
from manyturn.training.playing.sampling import check_comparisons
from manyturn.training.playing.teaching import TeacherView
from manyturn.training.recipe import Recipe
from manyturn.training.rewards import Rewards
from manyturn.training.samples import Figures, Sample
from manyturn.training.scaling.team import Team
from manyturn.training.supply import Supply, make_supply
from manyturn.training.watching.figures import sample_figures

if TYPE_CHECKING:
    from manyturn.training.learning.learner import Learner


class Course(Protocol):
    needs_critic: bool

    async def open(
        self, policy: Policy, folder: Folder, team: Team, stack: AsyncExitStack
    ) -> Supply:
        """Called once the policy is loaded, and before a checkpoint changes it."""

    async def assess(
        self, samples: Sequence[Sample], learner: "Learner"
    ) -> tuple[Sequence[Sample], Figures]:
        """A step's samples as the loss is to get them, and what there is to say about them."""


class Play:
    """The policy plays, and rewards and credit or else a teacher judge its turns."""

    def __init__(self, recipe: Recipe, cast: Cast, loss: Loss) -> None:
        self._recipe, self._cast, self._filters = recipe, cast, Filters(recipe)
        self.rewards = Rewards(recipe, cast) if loss.is_rewarded else None
        self._credit = Credit(recipe)
        self.needs_critic = loss.is_rewarded and self._credit.needs_values
        if loss.is_rewarded:
            self._credit.check(task for tasks in cast.stages for task in tasks.by_version.values())
            check_comparisons(recipe)

    async def check(self, policy: Policy) -> None:
        """Check what takes the model's files, but not its weights."""
        self._policy = policy
        if not self.rewards:
            self._view = await policy.run(TeacherView, self._recipe, policy)

    async def open(
        self, policy: Policy, folder: Folder, team: Team, stack: AsyncExitStack
    ) -> Supply:
        rollouts = Rollouts(self._recipe, self._cast, folder.rollouts, self._grader)
        self._rollouts = stack.enter_context(rollouts)
        return make_supply(self._recipe, policy, rollouts, team, folder.path)

    async def assess(
        self, samples: Sequence[Sample], learner: "Learner"
    ) -> tuple[Sequence[Sample], Figures]:
        credited: Figures = {}
        samples = self._filters.apply(self.rewards.combine(samples) if self.rewards else samples)
        if self.rewards:
            values = await self._policy.run(learner.values, samples, self._credit)
            samples, credited = self._credit.assign(samples, values)
        self._rollouts.keep(samples)
        return samples, sample_figures(self._recipe, samples) | credited

    def _grader(self, recorder: Recorder) -> Rewarded:
        return self.rewards.grader(self._policy, recorder) if self.rewards else self._view.annotated


class Study:
    """The examples come with their weights and labels."""

    needs_critic = False

    def __init__(self, data: Dataset, loss: Loss, *, visible: bool) -> None:
        self._data, self._loss, self._visible = data, loss, visible

    async def open(
        self, policy: Policy, folder: Folder, team: Team, stack: AsyncExitStack
    ) -> Supply:
        supply = DataSupply(self._data)
        if self._loss.needs_reference or "drift" in self._loss.wants:
            await supply.refer(policy, folder.path, team, visible=self._visible)
        return supply

    async def assess(
        self, samples: Sequence[Sample], learner: "Learner"
    ) -> tuple[Sequence[Sample], Figures]:
        return samples, {}
