"""Turns a function that draws one instance of an environment into a factory of task sets."""

from collections.abc import Callable
from random import Random
from typing import Annotated, TypeAlias

from msgspec import Meta
from msgspec.structs import replace

from manyturn.core.errors import InputError
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.tasks import Task
from manyturn.tasks.families.draw import Level, Split
from manyturn.tasks.families.driver import MAX_DRAWS, MAX_TASKS, check_options

__all__ = ["DrawTask", "Level", "Split", "split_of", "task_sets"]

DrawTask: TypeAlias = Callable[[Random, Level, Split], Task | None]
"""Draws one task with an empty id, or gives `None` to have it drawn again."""

_LABELS = ("family", "level", "split")


def split_of(instance: object) -> Split:
    """The one split that a JSON-like value belongs to. Half of all values fall in each."""
    return "train" if derive_seed(instance) % 2 else "test"


def task_sets(name: str, doc: str | None, draw: DrawTask) -> Callable[..., list[Task]]:
    """A factory of sets of different tasks, of which a smaller set is the start of a larger.

    The hash of a task decides its split, so `draw` may ignore the split that it is given.
    """

    def generate(
        *,
        n: Annotated[int, Meta(ge=1, le=MAX_TASKS)] = 100,
        level: Level = "medium",
        split: Split = "test",
        seed: int = 0,
    ) -> list[Task]:
        check_options(generate, n=n, level=level, split=split, seed=seed)
        labels = dict(zip(_LABELS, (name, level, split), strict=True))
        tasks: dict[str, Task] = {}
        for index in range(n):
            rng = Random(derive_seed(name, split, level, seed, index))
            for _ in range(2 * MAX_DRAWS):  # Half of the draws belong to the other split.
                task = draw(rng, level, split)
                if task and (key := _instance(task)) not in tasks and split_of(key) == split:
                    task_id = f"{name}-{level}-{index + 1}-{key[:8]}"
                    tasks[key] = replace(task, id=task_id, meta=task.meta | labels)
                    break
            else:
                raise InputError(
                    f"{name} ran out of different tasks after {index:,} at level={level}. "
                    f"Lower n{'' if level == 'hard' else ' or raise the level'}."
                )
        return list(tasks.values())

    generate.__name__ = generate.__qualname__ = name
    generate.__doc__ = doc
    return generate


def _instance(task: Task) -> str:
    meta = {key: value for key, value in task.meta.items() if key not in _LABELS}
    return digest(replace(task, id="", meta=meta))
