"""The steps of sharding that call a model. Each is an ordinary run, in a file beside the output."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from manyturn.context.resources import Resources
from manyturn.core.calls import Options
from manyturn.core.episodes import Episode
from manyturn.core.hashing import digest
from manyturn.core.tasks import Task
from manyturn.data.sharding.writer import REWRITE
from manyturn.runs.budget import Budget
from manyturn.runs.named_models import NamedModel
from manyturn.runs.plan import Plan, make_plan
from manyturn.runs.progress import Progress
from manyturn.runs.reader import read_episodes
from manyturn.runs.runner import run_plan
from manyturn.runs.store import open_store
from manyturn.runs.taskset import TaskSet
from manyturn.scorers import TaskScorer

_SOURCE = "shard"


@dataclass(frozen=True, slots=True)
class Stages:
    """Each stage gives the episodes of the tasks whose episodes were all scored, by id."""

    out: Path
    options: Options
    repeats: int
    concurrency: int
    budget: Budget
    scorer: TaskScorer = field(default_factory=TaskScorer)

    def run_of(self, stage: str) -> Path:
        return self.out.with_suffix(f".{stage}.db")

    async def write(
        self, tasks: Sequence[Task], model: NamedModel
    ) -> Iterator[tuple[str, list[Episode]]]:
        # The writer is not to obey the task's system prompt. The answer only serves the checks.
        bare = [replace(task, shards=(), decoys=(), system=None, attachments=()) for task in tasks]
        task_set = self._task_set({digest(task): task for task in bare})
        plan = make_plan(task_set, [model], [REWRITE], [], self.options, 1, Resources())
        return await self._play("write", plan)

    async def solve(
        self, stage: str, tasks: Sequence[Task], model: NamedModel, *protocols: str
    ) -> Iterator[tuple[str, list[Episode]]]:
        task_set = self._task_set(
            {digest(each, self.scorer.revision(each)): each for each in tasks}
        )
        plan = make_plan(task_set, [model], protocols, [], self.options, self.repeats, Resources())
        return await self._play(stage, plan)

    def _task_set(self, by_version: dict[str, Task]) -> TaskSet:
        return TaskSet(by_version, self.scorer, _SOURCE, {task.id for task in by_version.values()})

    async def _play(self, stage: str, plan: Plan) -> Iterator[tuple[str, list[Episode]]]:
        with open_store(self.run_of(stage)) as store:
            await run_plan(
                plan, store, concurrency=self.concurrency, budget=self.budget, progress=Progress()
            )
        return _scored(plan, self.run_of(stage))


def _scored(plan: Plan, run: Path) -> Iterator[tuple[str, list[Episode]]]:
    """The run may also hold the episodes of other models, settings and repeats."""
    arms = {each.arm.id for each in plan.arms}
    for task_id, group in groupby(read_episodes(run), lambda each: each.task and each.task.id):
        episodes = [
            each
            for each in group
            if each.arm and each.arm.id in arms and each.repeat < plan.repeats and each.score
        ]
        if task_id in plan.tasks.source_ids and len(episodes) == len(arms) * plan.repeats:
            yield str(task_id), episodes
