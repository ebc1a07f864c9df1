"""Ids for tasks that come without one. They do not depend on the format or on the order."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from manyturn.core.hashing import digest
from manyturn.core.tasks import Task


def _said(task: Task) -> str:
    words = task.prompt, task.shards, [turn.user for turn in task.turns]
    media = [*task.attachments, *(turn.attachments for turn in task.turns)]
    return digest(*words, *(media if any(media) else ()))[:12]


# Each hash is added only where the ones before it leave different tasks with one id.
_HASHES: tuple[Callable[[Task], str], ...] = (
    _said,
    lambda task: digest(task.system, task.choices, task.cluster, task.meta)[:6],
    lambda task: digest(task)[:8],
)


def with_ids(drafts: Sequence[Task]) -> list[Task]:
    """Name each task whose id is empty. Exact copies are numbered, and share a cluster."""
    tasks = list(drafts)
    taken = {task.id for task in tasks}

    def name(indices: list[int], prefix: str, level: int) -> None:
        groups = defaultdict(list)
        for index in indices:
            groups[prefix + _HASHES[level](drafts[index])].append(index)
        for base, group in groups.items():
            first = drafts[group[0]]
            if level + 1 < len(_HASHES) and any(drafts[index] != first for index in group[1:]):
                name(group, f"{base}-", level + 1)
                continue
            copy, task_id = 1, base
            for index in group:
                while task_id in taken:
                    copy += 1
                    task_id = f"{base}-{copy}"
                taken.add(task_id)
                cluster = drafts[index].cluster or (base if len(group) > 1 else None)
                tasks[index] = replace(drafts[index], id=task_id, cluster=cluster)

    name([index for index, task in enumerate(drafts) if not task.id], "", 0)
    return tasks
