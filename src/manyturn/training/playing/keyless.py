"""Tasks without answers, which a teacher can still teach from. Their episodes get no score."""

from collections.abc import Callable

from msgspec.structs import replace

from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.runs.taskset import TaskSet

_NO_SCORER = f"py:{__name__}:nothing"


def nothing() -> float:
    """Protocols need a scorer. `unscored_if_keyless` takes this one's score away again."""
    return 0.0


def load_even_keyless(load: Callable[..., TaskSet], spec: str) -> TaskSet:
    """A set in which only some tasks lack an answer is still refused."""
    try:
        return load(spec)
    except InputError:
        tasks = load(spec, scorer=_NO_SCORER)
        checks = (each for task in tasks.by_version.values() for each in task.checks())
        if any(each.answer is not None for each in checks):
            raise
        return tasks


def is_keyless(tasks: TaskSet) -> bool:
    return any(task.scorer == _NO_SCORER for task in tasks.by_version.values())


def unscored_if_keyless(episode: Episode) -> Episode:
    keyless = episode.task is not None and episode.task.scorer == _NO_SCORER
    return replace(episode, score=None) if keyless else episode
