"""Keeping the tasks that measure a model apart from those that train it."""

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import replace

from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.specs import bracketed, parse_spec
from manyturn.core.tasks import Task
from manyturn.core.usercode import load_user_code
from manyturn.runs.instances import instances_of_env
from manyturn.runs.taskset import TASKS, TaskSet

_FIFTH_OF_SEEDS = 2**63 // 5
_LABELS = ("split", "index")


def training_split(spec: str) -> str | None:
    """The split that training takes of generated tasks; `None` if the source has no splits."""
    if not TASKS.knows(spec):
        return None
    parsed = parse_spec(spec)
    own = parsed.name == "py"
    factory = (
        load_user_code(parsed.target or "FILE.py").value if own else TASKS.factory(parsed.name)
    )
    if instances_of_env(spec) or (callable(factory) and "split" in TASKS.options(factory)):
        return parsed.options.get("split", "train")
    return None


def with_split(spec: str, split: str, *, at_most: int | None = None) -> str:
    """The spec of one split of the same tasks."""
    parsed = parse_spec(spec)
    options = parsed.options | {"split": split}
    if at_most and options.get("n", "").isdecimal():
        options["n"] = str(min(int(options["n"]), at_most))
    items = [bracketed(parsed.target)] if parsed.target else []
    items += [f"{key}={bracketed(value)}" for key, value in options.items()]
    return f"{parsed.name}:{','.join(items)}"


def split_off_fifth(tasks: TaskSet, limit: int) -> tuple[TaskSet, TaskSet]:
    """The tasks to train on and those held out, with no cluster in both.

    A hash of its name decides each cluster, so adding tasks moves none out of training.
    """
    clusters: dict[int, list[str]] = defaultdict(list)
    for version, task in tasks.by_version.items():
        clusters[derive_seed("held out", task.cluster or task.id)].append(version)
    if len(clusters) < 2:
        raise InputError(
            "There is only one task, or one cluster, so none can be held out. "
            "Add tasks, or name others in held_out.tasks."
        )
    first, *others, _ = sorted(clusters)
    held = clusters[first]
    for rank in others:
        if rank >= _FIFTH_OF_SEEDS or len(held) + len(clusters[rank]) > limit:
            break
        held += clusters[rank]
    return _only(tasks, tasks.by_version.keys() - set(held)), _only(tasks, set(held[:limit]))


def without(tasks: TaskSet, others: Iterable[Task], clusters: Set[str] = frozenset()) -> TaskSet:
    """The tasks outside these clusters with the content of none of the others, whatever the ids."""
    taken = set(map(_content, others))
    outside = {key: task for key, task in tasks.by_version.items() if task.cluster not in clusters}
    return _only(tasks, {key for key, task in outside.items() if _content(task) not in taken})


class Reserved:
    """Tells the conversations of some tasks, even in a log that does not name its tasks."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._contents: set[str] = set()
        self._ids: set[str] = set()
        self._clusters: set[str] = set()
        self._wordings: set[str] = set()
        for task in tasks:
            self._contents.add(_content(task))
            self._ids.add(task.id)
            self._clusters.update([task.cluster] if task.cluster else [])
            if not task.protocol:  # The instances of a game may all open alike.
                said = task.shards or [turn.user for turn in task.turns]
                openings = (said[:count] for count in range(2, len(said)))
                self._wordings.update(map(_wording, ([task.prompt], said, *openings)))
        self._wordings.discard(_wording([]))

    def has(self, episode: Episode) -> bool:
        said = [message.text for message in episode.messages if message.role == "user"]
        if task := episode.task:
            if _content(task) in self._contents or task.cluster in self._clusters:
                return True
            if not (task.prompt or task.turns) and task.id in self._ids:  # A log gave no more.
                return True
            # Of a real task, and not a log's first message: many conversations may open with it.
            if task.answer is not None and _wording([task.prompt]) in self._wordings:
                return True
        return _wording(said) in self._wordings


def _wording(texts: Iterable[str]) -> str:
    return digest(" ".join(texts).casefold().split())


def _content(task: Task) -> str:
    # Where the words and the answer do not make the task, as in a game, its `meta` does.
    instance = task.meta if task.protocol or task.answer is None else {}
    meta = {key: value for key, value in instance.items() if key not in _LABELS}
    said = [turn.user for turn in task.turns]
    return digest(task.system, task.prompt, said, str(task.answer), meta)


def _only(tasks: TaskSet, versions: Set[str]) -> TaskSet:
    kept = {version: task for version, task in tasks.by_version.items() if version in versions}
    return replace(tasks, by_version=kept)
