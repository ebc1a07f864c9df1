"""Collecting the samples of each step, and keeping their episodes as a run."""

import asyncio
import dataclasses
import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from operator import attrgetter
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from manyturn.core.episodes import Episode
from manyturn.core.errors import FatalError
from manyturn.core.gathering import all_or_cancel
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.tasks import Task
from manyturn.runs.budget import Budget
from manyturn.runs.named_models import NamedModel
from manyturn.runs.plan import Plan
from manyturn.runs.player import Player
from manyturn.runs.recording import Recorder
from manyturn.runs.store import Origin, open_store
from manyturn.training.playing.cast import Cast
from manyturn.training.playing.curriculum import stages_of
from manyturn.training.playing.draws import Deck
from manyturn.training.playing.filters import Filters, dropped, tie
from manyturn.training.playing.group import Group, Rewarded, Table
from manyturn.training.playing.sampling import SAMPLERS
from manyturn.training.playing.sides import Trainee
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Sample, by_group, per_call
from manyturn.training.scaling.team import Team
from manyturn.training.text_only import refuse_media_in_episode

log = logging.getLogger("manyturn")

_STEP = "step "


class Rollouts:
    """A context manager, which holds the run at `path` open."""

    def __init__(
        self, recipe: Recipe, cast: Cast, path: Path, grader: Callable[[Recorder], Rewarded]
    ) -> None:
        self._recipe, self._plans, self._path, self._grader = recipe, cast.plans, path, grader
        self._sampler = SAMPLERS.find(recipe.sampling)
        self._end_at_void = Filters(recipe).end_at_void
        self._decks = [Deck(plan, recipe.seed, recipe.tasks_per_step) for plan in cast.plans]
        self._origins: dict[str, list[tuple[Task, Origin]]] = {}
        for tasks in cast.stages:
            for version, task in tasks.by_version.items():
                self._origins.setdefault(task.id, []).append((task, Origin(tasks.source, version)))
        self._warned = False
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._store = self._stack.enter_context(open_store(self._path))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    async def collect(self, step: int, stage: int, model: NamedModel, team: Team) -> list[Sample]:
        """The step's samples, group by group, whatever the number of processes."""
        recipe, plan = self._recipe, self._plan(step, stage, model)
        shelf, unlimited = self._store.shelf(_shelf(step)), Budget(None)
        table = Table(
            Player(plan, shelf, unlimited),
            self._sampler,
            self._grader(Recorder(shelf, unlimited)),
            asyncio.Semaphore(recipe.concurrency),
            stages_of(recipe)[stage].max_turns,
            self._end_at_void,
        )
        samples: list[Sample] = []
        drawn: list[Task] = []
        missing = recipe.tasks_per_step
        for round_ in range(1 + recipe.resample):
            tasks = self._decks[stage].draw(step, round_, missing, {task.id for task in drawn})
            groups = [
                self._group(table, plan, step, *each) for each in enumerate(tasks, len(drawn))
            ]
            drawn += tasks
            played = await all_or_cancel(group.samples() for group in team.share(groups))
            gathered = team.gather([sample for group in played for sample in group])
            for members in by_group(sorted(gathered, key=attrgetter("group"))).values():
                flat = bool(recipe.resample) and self._is_flat(members)
                samples += [dropped(each, "flat") for each in members] if flat else members
                missing -= not flat
            self._check_errors(step, samples, team)
            if not missing:
                break
        return _with_distinct_repeats(samples)

    def keep(self, samples: Sequence[Sample]) -> None:
        """Save one step, in place of what a job that crashed had saved from that step on."""
        episodes = list(map(_with_advantages, samples))
        assert episodes[0].arm is not None
        name, save_every = episodes[0].arm.model, self._recipe.save_every
        self._store.replace_from(name, [(self._origin(each), each) for each in episodes])
        # No job resumes from before the last checkpoint, so the calls up to it are not needed.
        saved = (int(name.removeprefix(_STEP)) - 1) // save_every * save_every
        self._store.clear_shelves(before=_shelf(saved + 1))

    def _plan(self, step: int, stage: int, model: NamedModel) -> Plan:
        recipe, plan, name = self._recipe, self._plans[stage], f"{_STEP}{step}"
        helper_temperature = recipe.temperature if recipe.train_helpers else None
        version = digest(model.version, helper_temperature)
        policy = NamedModel(name, Trainee(model.model, name, helper_temperature), version)
        arms = [
            dataclasses.replace(
                each,
                arm=replace(each.arm, id=digest(each.arm.id, name, version)[:16], model=name),
                model=policy,
            )
            for each in plan.arms
        ]
        return dataclasses.replace(plan, arms=arms)

    def _group(self, table: Table, plan: Plan, step: int, number: int, task: Task) -> Group:
        arms = [arm for arm in plan.arms if task.id in arm.turns]
        arm = arms[((step - 1) * self._recipe.tasks_per_step + number) % len(arms)]
        return Group(table, number, task, arm, derive_seed(self._recipe.seed, step, number))

    def _is_flat(self, group: Sequence[Sample]) -> bool:
        weights = [component.weight for component in self._recipe.components]

        def total(sample: Sample) -> float:
            weighted = zip(weights, sample.components, strict=True)
            return math.fsum(weight * value for weight, values in weighted for value in values)

        return tie([total(sample) for sample in group if sample.in_baseline])

    def _check_errors(self, step: int, samples: Sequence[Sample], team: Team) -> None:
        for each in samples:
            refuse_media_in_episode(each.episode)
        failures = [each.episode for each in samples if each.episode.status == "error"]
        if not failures:
            return
        assert failures[0].task is not None
        task_id, reason = failures[0].task.id, failures[0].ending.reason
        if all(each.episode.status == "error" or each.left_out == "trunk" for each in samples):
            raise FatalError(
                f"Every episode of step {step} failed, so training stopped. "
                f"The first, on task {task_id!r}: {reason}"
            )
        if team.leads and not self._warned:
            self._warned = True
            log.warning(f"Task {task_id!r} failed in step {step}, and is not trained on: {reason}")

    def _origin(self, episode: Episode) -> Origin:
        assert episode.task is not None
        return next(at for task, at in self._origins[episode.task.id] if task == episode.task)


def _shelf(step: int) -> str:
    return f"{step:010}"


def _with_distinct_repeats(samples: Sequence[Sample]) -> list[Sample]:
    """A task may come up twice in a step. Its later groups count their repeats on."""
    taken: Counter[tuple[str, str]] = Counter()
    numbered = []
    for members in by_group(samples).values():
        task, arm = members[0].episode.task, members[0].episode.arm
        assert task is not None and arm is not None
        first = taken[task.id, arm.id]
        taken[task.id, arm.id] += 1 + max(each.tree for each in members)
        numbered += [
            replace(each, episode=replace(each.episode, repeat=first + each.episode.repeat))
            for each in members
        ]
    return numbered


def _with_advantages(sample: Sample) -> Episode:
    turns = list(sample.episode.turns)
    for turn, index, tokens, each in (
        per_call(sample, sample.advantages) if sample.advantages else ()
    ):
        calls = list(turns[turn].calls)
        tokens = replace(tokens, advantages=tuple(map(float, each)))
        calls[index] = replace(calls[index], tokens=tokens)
        turns[turn] = replace(turns[turn], calls=tuple(calls))
    return replace(sample.episode, turns=tuple(turns))
