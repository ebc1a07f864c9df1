"""The conversations of a run as tasks for the protocol `replay`."""

import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.core.specs import spec_name
from manyturn.core.tasks import Task
from manyturn.envs.protocols.logged import LOG
from manyturn.runs.mending import as_log
from manyturn.runs.reader import read_episodes

log = logging.getLogger("manyturn")

REPLAY = "replay"


def logged_tasks(path: Path, limit: int | None, check: Callable[[Task], None]) -> list[Task]:
    """A task for each conversation. Those of one task are numbered, and share its cluster."""
    tasks: list[Task] = []
    seen: Counter[str] = Counter()
    unanswered = 0
    for episode in read_episodes(path):
        if len(tasks) == limit:
            break
        if episode.status == "error" or episode.branch:
            continue
        task = logged_task(episode)
        if not task.meta[LOG]["replies"]:
            unanswered += 1
            continue
        seen[task.id] += 1
        tasks.append(replace(task, id=f"{task.id}#{seen[task.id]}") if seen[task.id] > 1 else task)
        try:
            check(tasks[-1])
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    if not tasks:
        raise InputError(f"{path} has no conversation with a user's message and a reply to replay.")
    if unanswered:
        log.warning(f"Conversations left out for lack of a reply to a user: {unanswered:,}.")
    return tasks


def logged_task(episode: Episode) -> Task:
    task = episode.task
    assert task is not None
    # A key that speaks of the state of tools or of an environment cannot be checked without them.
    if task.tools or spec_name(task.scorer or "") == "state":
        task = Task(task.id, task.prompt, cluster=task.cluster, meta=task.meta)
    has_key = task.answer is not None or task.scorer is not None
    logged = msgspec.to_builtins(replace(as_log(episode), has_key=has_key))
    meta = task.meta | {LOG: logged}
    return replace(task, cluster=task.cluster or task.id, meta=meta, protocol=REPLAY)
