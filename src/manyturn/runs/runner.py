"""Playing a plan into a store, many episodes at once."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from manyturn.core.calls import Reply
from manyturn.core.episodes import Episode
from manyturn.core.errors import FatalError
from manyturn.core.tasks import Task
from manyturn.runs.budget import Budget, BudgetSpentError, tokens_of
from manyturn.runs.plan import Plan, PlannedArm
from manyturn.runs.player import Job, Player, failed
from manyturn.runs.progress import Progress
from manyturn.runs.store import Slot, Store
from manyturn.runs.summary import summarise

log = logging.getLogger("manyturn")

MAX_ERRORS_IN_A_ROW = 100


class _Due(NamedTuple):
    slot: Slot
    task: Task
    arm: PlannedArm

    @property
    def turns(self) -> int:
        return self.arm.turns[self.task.id]


async def run_plan(
    plan: Plan, store: Store, *, concurrency: int, budget: Budget, progress: Progress
) -> None:
    """Play each episode that the store lacks. A `FatalError` stops it, with the rest left due."""
    runner = _Runner(plan, store, budget, progress)
    jobs = list(_jobs(plan, store))
    done = store.expect(job.slot for job in jobs)
    due = [job for job in jobs if job.slot not in done]
    with progress.showing(len(jobs), len(jobs) - len(due), sum(job.turns for job in due)):
        await runner.play_all(due, concurrency)


def _jobs(plan: Plan, store: Store) -> Iterator[_Due]:
    """Task by task, so that a run that stops early still holds pairs."""
    tasks = plan.tasks
    task_numbers = store.add_tasks(tasks.by_version, tasks.source, tasks.source_ids)
    arm_numbers = store.add_arms(
        [each.arm for each in plan.arms],
        {each.model.name: each.model.version for each in plan.arms},
    )
    for task_number, task in zip(task_numbers, tasks.by_version.values(), strict=True):
        for repeat in range(plan.repeats):
            for arm_number, arm in zip(arm_numbers, plan.arms, strict=True):
                if task.id in arm.turns:
                    yield _Due(Slot(task_number, arm_number, repeat), task, arm)


class _Runner:
    def __init__(self, plan: Plan, store: Store, budget: Budget, progress: Progress) -> None:
        self.plan, self.store, self.budget, self.progress = plan, store, budget, progress
        self.player = Player(plan, store, budget)
        self.running = 0
        self.vacancy = asyncio.Event()
        self.out_of_budget: BudgetSpentError | None = None
        self.errors_in_a_row = 0
        self.warned: set[str] = set()

    async def play_all(self, jobs: Sequence[_Due], concurrency: int) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for job in jobs:
                    while self.running >= concurrency or not self.budget.has_room(self.running):
                        self.vacancy.clear()
                        await self.vacancy.wait()
                    if self.out_of_budget:
                        break
                    self.running += 1
                    group.create_task(self.play(job))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from failures.exceptions[0].__cause__
        if self.out_of_budget:
            raise self.out_of_budget

    async def play(self, job: _Due) -> None:
        watch = _Watch(self.progress, job.turns)
        planned = Job.planned(self.plan, job.task, job.arm, job.slot.repeat)
        try:
            self.save(job, await self.player.play(planned, on_reply=watch.note), watch.turns_left)
        except BudgetSpentError as error:
            # Not raised yet: that would cancel calls that are already being paid for.
            self.out_of_budget = error
        except FatalError:
            raise
        except Exception as error:  # From storing the state of the user's own Env.
            self.save(job, failed(error), watch.turns_left)
        finally:
            self.running -= 1
            self.vacancy.set()

    def save(self, job: _Due, episode: Episode, turns_left: int) -> None:
        summary = summarise(episode)
        self.store.save_episode(job.slot, episode, summary)
        self.budget.note_episode(sum(map(tokens_of, episode.calls())))
        self.progress.add_episode(
            turns_left - 1, self.budget.spent_tokens, failed=not episode.score
        )
        self.progress.add_turn()
        if summary.prompt_cut:
            self.warn_once("cut", f"{job.arm.model.name} seems to cut long prompts silently.")
        if episode.score:
            self.errors_in_a_row = 0
            return
        self.warn_once("error", f"Task {job.task.id!r} failed, unscored: {summary.reason}")
        # A spoiled episode recurs on each resume, which must still get past it.
        self.errors_in_a_row += not summary.spoiled
        if self.errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
            raise FatalError(
                f"{MAX_ERRORS_IN_A_ROW} episodes in a row failed, so the run stopped. "
                f"The last: {summary.reason}"
            )

    def warn_once(self, kind: str, text: str) -> None:
        if kind not in self.warned:
            self.warned.add(kind)
            log.warning(text)


@dataclass(slots=True)
class _Watch:
    """Moves the progress bar on at each turn, as episodes in a batch all end together.

    Tool steps are not turns. The last turn counts only once the episode has ended, as it may go
    on for longer than expected.
    """

    progress: Progress
    turns_left: int

    def note(self, reply: Reply) -> None:
        if self.turns_left > 1 and not reply.message.tool_calls:
            self.turns_left -= 1
            self.progress.add_turn()
