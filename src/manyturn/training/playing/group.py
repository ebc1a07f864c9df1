"""Playing the episodes of one group, as a sampler asks for them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import TypeAlias

from manyturn.core.errors import InputError, ManyturnError
from manyturn.core.gathering import all_or_cancel
from manyturn.core.hashing import derive_seed
from manyturn.core.registry import Part
from manyturn.core.tasks import Task
from manyturn.core.usercode import describe_user_error
from manyturn.runs.plan import PlannedArm
from manyturn.runs.player import Job, Player
from manyturn.training.playing.filters import dropped
from manyturn.training.playing.sampling import Point
from manyturn.training.playing.sides import KeptSteps
from manyturn.training.samples import Sample

Rewarded: TypeAlias = Callable[[Sample], Awaitable[Sample]]


@dataclass(frozen=True, slots=True)
class Table:
    """What the groups of one step share."""

    player: Player
    sampler: Part[Awaitable[list[Sample]]]
    rewarded: Rewarded
    seats: asyncio.Semaphore
    max_turns: int | None
    end_at_void: bool


class Group:
    """One task and one start. All its chance comes from `seed`."""

    def __init__(self, table: Table, number: int, task: Task, arm: PlannedArm, seed: int) -> None:
        self._table, self._number, self._task, self._arm = table, number, task, arm
        self._seed = seed
        self._trees, self._forks = count(), count(1)

    async def samples(self) -> list[Sample]:
        sampler, rng = self._table.sampler, Random(derive_seed(self._seed, "sampler"))
        try:
            samples = await sampler.build(play=self._play, fork=self._fork, rng=rng)
        except ManyturnError:
            raise
        except Exception as error:
            if not sampler.revision:
                raise
            raise InputError(
                f"The sampler {sampler.spec} failed: {describe_user_error(error)}"
            ) from error
        if not (isinstance(samples, list) and {type(each) for each in samples} == {Sample}):
            raise InputError(f"The sampler {sampler.spec} must return a list of its samples.")
        return samples

    async def _play(self, size: int) -> list[Sample]:
        return await all_or_cancel(self._sample(self._root(next(self._trees))) for _ in range(size))

    async def _fork(self, points: Sequence[Point]) -> list[Sample]:
        jobs = [
            self._root(sample.tree).fork(sample.episode, turn, next(self._forks))
            for sample, turn in points
        ]
        return await all_or_cancel(map(self._sample, jobs))

    def _root(self, tree: int) -> Job:
        return Job(self._task, self._arm, tree, derive_seed(self._seed, tree), env_seed=self._seed)

    async def _sample(self, job: Job) -> Sample:
        table = self._table
        kept = KeptSteps(table.max_turns, end_at_void=table.end_at_void)
        async with table.seats:
            episode = await table.player.play(job, around=kept.around)
            sample = Sample(episode, tuple(kept.steps), self._number, tree=job.repeat)
            if episode.status == "error":
                return dropped(sample, "unscored")
            return await table.rewarded(sample)
