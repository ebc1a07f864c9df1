"""The episodes that pairs are made from, and the pairs in the run that a command writes."""

import logging
from collections import defaultdict
from collections.abc import Sequence, Set
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from manyturn.core.episodes import Arm
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.data.sifting import RejectedError
from manyturn.runs.database import LIVE_VERSION
from manyturn.runs.derived import DerivedStore
from manyturn.runs.preferences import Pair, as_stored, stored_id
from manyturn.runs.reader import TaskRef, read_arms, read_stored_tasks
from manyturn.runs.store import Slot
from manyturn.runs.summary import summarise

log = logging.getLogger("manyturn")

ALIKE = {"identical": "two sides that say the same", "duplicate": "repeating a kept pair"}


class Scored(NamedTuple):
    """An episode of the source, without its conversation."""

    task: TaskRef
    arm: Arm
    repeat: int
    score: float
    turns: int


def scored_episodes(run: Path) -> list[Scored]:
    """Repeat by repeat, so that any first part covers as many tasks as it can."""
    scored = [
        Scored(task, record.arm, repeat, summary.score, len(summary.latencies_s))
        for record in read_arms(run)
        for task, repeats in record.summaries.items()
        for repeat, summary in repeats.items()
        if summary.score is not None
    ]
    if not scored:
        raise InputError(
            f"{run} holds no scored episode, other than forks and pairs. "
            "Score it with manyturn judge, or give a run that manyturn eval made."
        )
    return sorted(scored, key=attrgetter("repeat", "task.version"))


def novel_wording(pair: Pair, kept: set[str]) -> str:
    """A hash of what a pair says, which must not be among those `kept`, and is added to them."""
    better, worse = pair.wording
    if better == worse:
        raise RejectedError("identical", "the turns that carry loss are the same")
    if (wording := digest(better, worse)[:16]) in kept:
        raise RejectedError("duplicate", "word for word")
    kept.add(wording)
    return wording


class Shelf:
    """Holds pairs by id, under the tasks of the run `source` and these arms of it."""

    def __init__(self, store: DerivedStore, source: Path, arms: Sequence[Arm]) -> None:
        self._store = store
        if not all(stored_id(slot.branch) for slot in store.held()):
            raise store.foreign("data pairs")
        tasks = {digest(task): task for task in read_stored_tasks(source)}
        task_numbers = store.add_tasks(tasks, "pairs", {task.id for task in tasks.values()})
        arm_numbers = store.add_arms(arms, {arm.model: LIVE_VERSION for arm in arms})
        self._tasks = dict(zip(tasks, task_numbers, strict=True))
        self._arms = {arm.id: number for arm, number in zip(arms, arm_numbers, strict=True)}
        self._slots: dict[str | None, set[Slot]] = defaultdict(set)
        for slot in store.held():
            self._slots[stored_id(slot.branch)].add(slot)

    def holds(self, pair_id: str) -> bool:
        return len(self._slots.get(pair_id, ())) == 2

    def save(self, pair_id: str, pair: Pair) -> None:
        self._store.drop(self._slots.pop(pair_id, ()))
        for side in as_stored(pair, pair_id):
            assert side.arm is not None
            task, arm = self._tasks[digest(side.task)], self._arms[side.arm.id]
            slot = Slot(task, arm, side.repeat, side.branch)
            self._store.save_episode(slot, side, summarise(side))
            self._slots[pair_id].add(slot)

    def keep_only(self, pair_ids: Set[str]) -> None:
        if stale := self._slots.keys() - pair_ids:
            self._store.drop([slot for pair_id in stale for slot in self._slots.pop(pair_id)])
            log.warning(
                f"{len(stale):,} pairs from other episodes or settings are taken out. "
                "The command that made them brings them back at no cost."
            )
