"""Playing a plan into a store, many episodes at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from manyturn.core.calls import Reply
from manyturn.core.episodes import Episode
from manyturn.core.errors import FatalError
from manyturn.core.tasks import Task
from manyturn.envs.users.audit import SPOILED
from manyturn.runs.budget import Budget, BudgetSpentError, tokens_of
from manyturn.runs.plan import Plan, PlannedArm
from manyturn.runs.player import Job, OnReply, Player, failed
from manyturn.runs.progress import Progress
from manyturn.runs.store import Slot, Store
from manyturn.runs.summary import summarise

log = logging.getLogger("manyturn")

MAX_ERRORS_IN_A_ROW = 100


class Work(Protocol):
    """One episode to play, or several of one task that depend on each other."""

    @property
    def task(self) -> Task: ...

    @property
    def turns(self) -> int:
        """The replies to expect."""


W = TypeVar("W", bound=Work)


class Outcome(NamedTuple):
    """What a piece of work cost, and why it failed if it did."""

    tokens: int
    failure: str | None = None

    @classmethod
    def of(cls, episode: Episode) -> Self:
        tokens = sum(map(tokens_of, episode.calls()))
        return cls(tokens, None if episode.score else episode.ending.reason)


class Planned(NamedTuple):
    """An episode of a plan, and its place in the store."""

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
    player, warn_once = Player(plan, store, budget), cache(log.warning)

    def save(due: Planned, episode: Episode) -> Outcome:
        summary = summarise(episode)
        store.save_episode(due.slot, episode, summary)
        if summary.prompt_cut:
            warn_once(f"{due.arm.model.name} seems to cut long prompts silently.")
        return Outcome.of(episode)

    async def play(due: Planned, on_reply: OnReply) -> Outcome:
        job = Job.planned(plan, due.task, due.arm, due.slot.repeat)
        try:
            return save(due, await player.play(job, on_reply=on_reply))
        except FatalError:
            raise
        except Exception as error:  # From storing the state of the user's own Env.
            return save(due, failed(error))

    planned = list(enter_plan(plan, store))
    done = store.expect(each.slot for each in planned)
    left = [each for each in planned if each.slot not in done]
    await Runner(play, concurrency, budget, progress).run(left, total=len(planned))


def enter_plan(plan: Plan, store: Store) -> Iterator[Planned]:
    """Add the tasks and arms. Episodes come task by task, so a run cut short still holds pairs."""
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
                    yield Planned(Slot(task_number, arm_number, repeat), task, arm)


class Runner(Generic[W]):
    """Does many pieces of work at once, within a budget. `play` saves what each one gives."""

    def __init__(
        self,
        play: Callable[[W, OnReply], Awaitable[Outcome]],
        concurrency: int,
        budget: Budget,
        progress: Progress,
    ) -> None:
        self._play, self._concurrency = play, concurrency
        self._budget, self._progress = budget, progress
        self._running = self._errors_in_a_row = 0
        self._vacancy = asyncio.Event()
        self._out_of_budget: BudgetSpentError | None = None
        self._warned = False

    async def run(self, due: Sequence[W], *, total: int) -> None:
        """Do what is due, out of a `total` that counts the work of earlier commands too."""
        with self._progress.showing(total, total - len(due), sum(work.turns for work in due)):
            try:
                async with asyncio.TaskGroup() as group:
                    for work in due:
                        await self._room()
                        if self._out_of_budget:
                            break
                        self._running += 1
                        group.create_task(self._do(work))
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from failures.exceptions[0].__cause__
            if self._out_of_budget:
                raise self._out_of_budget

    async def _room(self) -> None:
        while self._running >= self._concurrency or not self._budget.has_room(self._running):
            self._vacancy.clear()
            await self._vacancy.wait()

    async def _do(self, work: W) -> None:
        watch = _Watch(self._progress, work.turns)
        try:
            outcome = await self._play(work, watch.note)
            self._count(work, outcome, watch.turns_left)
        except BudgetSpentError as error:
            # Not raised yet: that would cancel calls that are already being paid for.
            self._out_of_budget = error
        finally:
            self._running -= 1
            self._vacancy.set()

    def _count(self, work: W, outcome: Outcome, turns_left: int) -> None:
        tokens, failure = outcome
        self._budget.note_episode(tokens)
        self._progress.add_episode(
            turns_left - 1, self._budget.spent_tokens, failed=failure is not None
        )
        self._progress.add_turn()
        if failure is None:
            self._errors_in_a_row = 0
            return
        if not self._warned:
            self._warned = True
            log.warning(f"Task {work.task.id!r} failed, unscored: {failure}")
        # A spoiled episode recurs on each resume, which must still get past it.
        self._errors_in_a_row += not failure.startswith(SPOILED)
        if self._errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
            raise FatalError(
                f"{MAX_ERRORS_IN_A_ROW} episodes in a row failed, so the run stopped. "
                f"The last: {failure}"
            )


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
