"""The one training loop: sample, assess, update."""

import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from manyturn.runs.training_folder import RESULT
from manyturn.training.courses import Course, Play, Study
from manyturn.training.learning.loss import Loss
from manyturn.training.model.folder import Folder, open_folder
from manyturn.training.model.policy import Policy
from manyturn.training.offline.demonstrations import Demonstrator
from manyturn.training.offline.supply import read_data
from manyturn.training.playing.cast import load_cast, unspoiled
from manyturn.training.playing.curriculum import stage_after
from manyturn.training.playing.keyless import is_keyless
from manyturn.training.recipe import Recipe
from manyturn.training.revisions import revisions
from manyturn.training.samples import Figures
from manyturn.training.scaling.team import Team
from manyturn.training.supply import Supply, check_server
from manyturn.training.watching.display import Display, say
from manyturn.training.watching.heldout import HeldOutRuns
from manyturn.training.watching.likelihood import HeldOutExamples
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
        visible = progress and team.leads
        # Whatever can be wrong with the recipe is found before a file is made or a model loaded.
        loss, cast, play, teacher = Loss(recipe), None, None, None
        if recipe.tasks or recipe.held_out.tasks:
            taught = loss.is_taught or recipe.teacher.plays
            cast = await load_cast(recipe, stack, trust=trust, taught=taught)
            play = None if recipe.is_offline else Play(recipe, cast, loss)
        check_trackers(recipe)
        policy = stack.enter_context(Policy(recipe, team))
        if team.leads:
            await check_server(recipe)
        await policy.run(policy.check_modules)
        if play:
            await play.check(policy)
        if cast and (recipe.teacher.plays or is_keyless(cast.held_out)):
            teacher = Demonstrator(recipe, cast, stack)
        read = partial(read_data, recipe, loss, policy, visible=visible)
        reserved = cast.held_out if cast else None
        data = await read(Path(recipe.data).expanduser(), reserved) if recipe.data else None

        named = revisions(recipe, cast, play.rewards if play else None)
        folder = stack.enter_context(open_folder(out, recipe, team, named))
        if cast and play and team.leads and folder.has_learned():
            cast = unspoiled(cast, folder.rollouts)
        if cast and teacher:
            data = await read(await teacher.run_in(folder, team, visible=visible), cast.held_out)
        course: Course | None = play
        if data and recipe.is_offline:
            folder.settle(data.steps, data.content())
            recipe, course = replace(recipe, steps=data.steps), Study(data, loss, visible=visible)
            if team.leads and not folder.is_finished():
                data.warn()
            if visible:
                say(data.summary())
        assert course is not None

        runs, examples = None, None
        if team.leads and cast and not is_keyless(cast.held_out):
            runs = HeldOutRuns(
                recipe, cast, folder, await policy.run(policy.dtype), visible=visible
            )
            await runs.before()
        elif team.leads and data:
            examples = HeldOutExamples(data, policy, folder.path, visible=visible)
        if not folder.is_finished():
            display = Display(recipe.last_step, visible=visible, rewarded=loss.is_rewarded)
            await _Job(recipe, team, loss, course, policy, folder, runs, examples, display).run()
        policy.unload()
        if runs:
            await runs.after()
        return folder.path / RESULT if team.leads else None


@dataclass(frozen=True, slots=True)
class _Job:
    recipe: Recipe
    team: Team
    loss: Loss
    course: Course
    policy: Policy
    folder: Folder
    runs: HeldOutRuns | None
    examples: HeldOutExamples | None
    """The leading process measures the model by one of these two."""
    display: Display

    async def run(self) -> None:
        recipe, policy, folder, team = self.recipe, self.policy, self.folder, self.team
        await policy.run(policy.load)
        from manyturn.training.learning.learner import Learner  # It imports torch.

        learner = Learner(recipe, policy, team, with_critic=self.course.needs_critic)
        async with AsyncExitStack() as stack:
            if self.examples:
                await self.examples.before()
            supply = await self.course.open(policy, folder, team, stack)
            stack.push_async_callback(supply.close)
            history = await policy.run(folder.restore, learner)
            metrics = Metrics(recipe, folder, history, team, rewarded=self.loss.is_rewarded)
            stack.enter_context(metrics)
            stack.enter_context(self.display.showing(history))
            for step in range(len(history) + 1, recipe.last_step + 1):
                figures = await self.step(step, history, supply, learner)
                figures |= await self.check(step)
                history.append(figures)
                metrics.add(figures)
                self.display.add(figures)
                if step % recipe.save_every == 0 or step == recipe.last_step:
                    await policy.run(folder.checkpoint, learner, history)
        if self.examples:
            await self.examples.after()
        await policy.run(folder.finish, policy, history)

    async def step(
        self, step: int, history: list[Figures], supply: Supply, learner: "Learner"
    ) -> Figures:
        started, stage = time.perf_counter(), stage_after(self.recipe, history)
        self.display.doing("sampling")
        drawn = await supply.samples(step, stage)
        sampled = time.perf_counter()
        self.display.doing("updating")
        samples, assessed = await self.course.assess(drawn, learner)
        learned = await self.policy.run(learner.update, samples, step)
        return {
            "step": step,
            "stage": stage,
            **assessed,
            **supply.figures(),
            **learned,
            "sampling_s": sampled - started,
            "update_s": time.perf_counter() - sampled,
        }

    async def check(self, step: int) -> Figures:
        every = self.recipe.held_out.every
        if not (every and step % every == 0 and step < self.recipe.last_step):
            return {}
        self.display.doing("evaluating")
        if self.runs:
            async with self.policy.sampler(f"step {step}") as model:
                return await self.runs.along(model)
        return await self.examples.along() if self.examples else {}
