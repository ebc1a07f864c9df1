"""A teacher's own conversations, played once behind its strategy and kept as a run."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from manyturn.core.episodes import Episode
from manyturn.core.errors import FatalError
from manyturn.core.gathering import all_or_cancel
from manyturn.models import MODELS, close_model
from manyturn.runs.budget import Budget, tokens_of
from manyturn.runs.named_models import NamedModel, model_loader
from manyturn.runs.plan import Plan, make_plan
from manyturn.runs.player import Job, Player
from manyturn.runs.progress import Progress
from manyturn.runs.settings import sampling
from manyturn.runs.store import Origin, Store, open_store
from manyturn.runs.training_folder import DEMONSTRATIONS
from manyturn.training.model.folder import Folder
from manyturn.training.playing.cast import Cast
from manyturn.training.playing.keyless import is_keyless, unscored_if_keyless
from manyturn.training.playing.sides import KeptSteps
from manyturn.training.recipe import Recipe
from manyturn.training.scaling.team import Team
from manyturn.training.watching.display import say

_NAME = "teacher"


class Demonstrator:
    """Plays the tasks to train on, if the teacher `plays`, and held-out ones that have no answers.

    Making it checks the teacher and its strategy, and spends nothing.
    """

    def __init__(self, recipe: Recipe, cast: Cast, stack: AsyncExitStack) -> None:
        self._recipe = recipe
        spec = (recipe.teacher.model or recipe.model).strip()
        named = model_loader(stack)(spec if MODELS.knows(spec) else f"hf:{spec}")
        self._model = NamedModel(_NAME, named.model, named.version)
        sets = {"training": cast.stages[-1]} if recipe.teacher.plays else {}
        sets |= {"held out": cast.held_out} if is_keyless(cast.held_out) else {}
        protocols = [each.protocol.spec for each in cast.plans[-1].arms]
        greedy = sampling(0, recipe.max_tokens, recipe.seed)
        self._plans = [
            make_plan(
                *(tasks, [self._model], protocols, [recipe.teacher.context], greedy),
                *(1, cast.resources),
                user=cast.user,
                tools=cast.tools,
                stage=stage,
            )
            for stage, tasks in sets.items()
        ]

    async def run_in(self, folder: Folder, team: Team, *, visible: bool) -> Path:
        """The run, which the leading process plays. It stays as it is once it has been learnt."""
        path = folder.path / DEMONSTRATIONS
        if team.leads and not (folder.has_learned() and path.exists()):
            if visible:
                say("The teacher is playing the tasks.")
            await self._record(path, visible=visible)
        team.wait()
        return path

    async def _record(self, path: Path, *, visible: bool) -> None:
        """Replies that the run holds already are not asked for again."""
        with open_store(path) as store:
            played = [
                each
                for plan in self._plans
                for each in await self._play(plan, store, Progress(visible=visible))
            ]
            store.replace_from(_NAME, played)
        await close_model(self._model.model)  # Its memory is needed for training.
        _check_errors([episode for _, episode in played])

    async def _play(
        self, plan: Plan, store: Store, progress: Progress
    ) -> list[tuple[Origin, Episode]]:
        player = Player(plan, store, Budget(None))
        seats = asyncio.Semaphore(self._recipe.concurrency)
        spent = 0

        async def one(version: str, job: Job) -> tuple[Origin, Episode]:
            nonlocal spent
            kept = KeptSteps(self._recipe.max_turns, end_at_void=False)
            async with seats:
                episode = await player.play(
                    job, around=kept.around, on_reply=lambda _: progress.add_turn()
                )
            spent += sum(map(tokens_of, episode.calls()))
            unplayed = job.arm.turns[job.task.id] - len(episode.turns)
            progress.add_episode(unplayed, spent, failed=episode.status == "error")
            return Origin(plan.tasks.source, version), unscored_if_keyless(episode)

        jobs = [
            (version, self._sharing(Job.planned(plan, task, arm, 0)))
            for version, task in plan.tasks.by_version.items()
            for arm in plan.arms
            if task.id in arm.turns
        ]
        with progress.showing(len(jobs), 0, sum(job.arm.turns[job.task.id] for _, job in jobs)):
            return await all_or_cancel(one(*each) for each in jobs)

    def _sharing(self, job: Job) -> Job:
        """A greedy reply needs no seed of its own, so tasks that open alike can share theirs."""
        keeps_session = getattr(self._model.model, "keeps_session", False)
        return job if keeps_session else job._replace(seed=self._recipe.seed)


def _check_errors(episodes: Sequence[Episode]) -> None:
    if all(each.status == "error" for each in episodes):
        raise FatalError(
            "Every episode of the teacher failed, so training stopped. "
            f"The first: {episodes[0].ending.reason}"
        )
