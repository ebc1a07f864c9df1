"""Which tasks a step plays. It depends on no earlier step, so a resumed job draws alike."""

from collections.abc import Iterator, Set
from functools import lru_cache
from itertools import count, islice
from random import Random

from manyturn.core.hashing import derive_seed
from manyturn.core.tasks import Task
from manyturn.runs.plan import Plan


class Deck:
    """The tasks of a stage that some protocol can play, dealt in shuffled epochs."""

    def __init__(self, plan: Plan, seed: int, per_step: int) -> None:
        playable = {task_id for arm in plan.arms for task_id in arm.turns}
        self._tasks = [task for task in plan.tasks.by_version.values() if task.id in playable]
        self._seed, self._per_step = seed, per_step

    def draw(self, step: int, round_: int, wanted: int, tried: Set[str]) -> list[Task]:
        """Each round has epochs of its own. Ids that were `tried` come up only if they must."""
        dealt = self._dealt(round_, (step - 1) * self._per_step)
        if len(self._tasks) - len(tried) >= wanted:
            dealt = (task for task in dealt if task.id not in tried)
        return list(islice(dealt, wanted))

    def _dealt(self, round_: int, start: int) -> Iterator[Task]:
        size = len(self._tasks)
        for position in count(start):
            epoch, place = divmod(position, size)
            yield self._tasks[shuffled(size, self._seed, round_, epoch)[place]]


@lru_cache(maxsize=16)
def shuffled(size: int, seed: int, round_: int, epoch: int) -> list[int]:
    return Random(derive_seed(seed, "tasks", round_, epoch)).sample(range(size), size)
