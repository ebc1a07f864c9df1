"""The one training loop: sample, reward, filter, credit, update."""

import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from manyturn.training.learning.crediting import Credit
from manyturn.training.learning.losses import Loss
from manyturn.training.model.folder import Folder, open_folder
from manyturn.training.model.policy import Policy
from manyturn.training.playing.cast import Cast, load_cast, unspoiled
from manyturn.training.playing.curriculum import stage_after
from manyturn.training.playing.filters import Filters
from manyturn.training.playing.rollouts import Rollouts
from manyturn.training.playing.sampling import check_comparisons
from manyturn.training.recipe import Recipe
from manyturn.training.revisions import revisions
from manyturn.training.rewards import Rewards
from manyturn.training.samples import Figures
from manyturn.training.scaling.team import Team
from manyturn.training.supply import Supply, check_server, make_supply
from manyturn.training.watching.display import Display
from manyturn.training.watching.figures import sample_figures
from manyturn.training.watching.heldout import HeldOutRuns
from manyturn.training.watching.metrics import Metrics
from manyturn.training.watching.trackers import check_trackers

if TYPE_CHECKING:
    from manyturn.training.learning.learner import Learner


async def train(
    recipe: Recipe, out: Path, *, trust: bool = False, progress: bool = True
) -> Path | None:
    """Train, or resume, in the folder `out`. The leading process gets the held-out run."""
    async with AsyncExitStack() as stack:
        team = stack.enter_context(Team.joined())
        # Whatever can be wrong with the recipe is found before a file is made or a model loaded.
        cast = await load_cast(recipe, stack, trust=trust)
        parts = _Parts(Rewards(recipe, cast), Filters(recipe), Credit(recipe))
        parts.credit.check(task for tasks in cast.stages for task in tasks.by_version.values())
        Loss(recipe)
        check_comparisons(recipe)
        check_trackers(recipe)
        policy = stack.enter_context(Policy(recipe, team))
        if team.leads:
            await check_server(recipe)
        await policy.run(policy.check_modules)
        named = revisions(recipe, cast, parts.rewards)
        folder = stack.enter_context(open_folder(out, recipe, team, named))
        if team.leads and folder.has_learned():
            cast = unspoiled(cast, folder.rollouts)
        display = Display(recipe.steps, visible=progress and team.leads)
        held_out = HeldOutRuns(recipe, cast, folder, visible=progress)
        if team.leads:
            await held_out.before()
        if not folder.is_finished():
            await _Job(recipe, team, cast, parts, policy, folder, held_out, display).run()
        policy.unload()
        return await held_out.after() if team.leads else None


@dataclass(frozen=True, slots=True)
class _Parts:
    rewards: Rewards
    filters: Filters
    credit: Credit


@dataclass(frozen=True, slots=True)
class _Job:
    recipe: Recipe
    team: Team
    cast: Cast
    parts: _Parts
    policy: Policy
    folder: Folder
    held_out: HeldOutRuns
    display: Display

    async def run(self) -> None:
        recipe, policy = self.recipe, self.policy
        await policy.run(policy.load)
        from manyturn.training.learning.learner import Learner  # It imports torch.

        learner = Learner(recipe, policy, self.team, with_critic=self.parts.credit.needs_values)
        history = await policy.run(self.folder.restore, learner)
        async with AsyncExitStack() as stack:
            metrics = stack.enter_context(Metrics(recipe, self.folder, history, self.team))
            rewarded = self.parts.rewards.grader(policy)
            rollouts = stack.enter_context(
                Rollouts(recipe, self.cast, self.folder.rollouts, rewarded)
            )
            supply = make_supply(recipe, policy, rollouts, self.team, self.folder.path)
            stack.push_async_callback(supply.close)
            stack.enter_context(self.display.showing(history))
            for step in range(len(history) + 1, recipe.steps + 1):
                figures = await self.step(step, history, supply, rollouts, learner)
                figures |= await self.check(step)
                history.append(figures)
                metrics.add(figures)
                self.display.add(figures)
                if step % recipe.save_every == 0 or step == recipe.steps:
                    await policy.run(self.folder.checkpoint, learner, history)
        await policy.run(self.folder.finish, policy, history)

    async def step(
        self,
        step: int,
        history: list[Figures],
        supply: Supply,
        rollouts: Rollouts,
        learner: "Learner",
    ) -> Figures:
        parts, started = self.parts, time.perf_counter()
        stage = stage_after(self.recipe, history)
        self.display.doing("sampling")
        samples = await supply.samples(step, stage)
        sampled = time.perf_counter()
        self.display.doing("updating")
        samples = parts.filters.apply(parts.rewards.combine(samples))
        values = await self.policy.run(learner.values, samples, parts.credit)
        samples, credited = parts.credit.assign(samples, values)
        rollouts.keep(samples)
        learned = await self.policy.run(learner.update, samples, step)
        return {
            "step": step,
            "stage": stage,
            **sample_figures(self.recipe, samples),
            **supply.figures(),
            **credited,
            **learned,
            "sampling_s": sampled - started,
            "update_s": time.perf_counter() - sampled,
        }

    async def check(self, step: int) -> Figures:
        every = self.recipe.held_out.every
        if not (every and step % every == 0 and step < self.recipe.steps and self.team.leads):
            return {}
        self.display.doing("evaluating")
        async with self.policy.sampler(f"step {step}") as model:
            return await self.held_out.along(model)
