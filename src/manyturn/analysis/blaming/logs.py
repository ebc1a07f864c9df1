"""Making logged conversations ready to be played again, by a model that the caller names.

A fork keeps the logged replies before its turn and all that the user said; tools answer from the
log. The logged conversation is graded by the same scorer as its forks.
"""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from manyturn.analysis.blaming.forking import Subject
from manyturn.analysis.blaming.subjects import answering_turns
from manyturn.context.resources import Resources
from manyturn.core.calls import Options
from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError, ManyturnError
from manyturn.core.hashing import digest
from manyturn.core.specs import needs_trust
from manyturn.core.tasks import Task
from manyturn.envs.protocols.logged import LOG
from manyturn.runs.budget import Budget
from manyturn.runs.logged_tasks import logged_task
from manyturn.runs.named_models import NamedModel
from manyturn.runs.plan import make_plan
from manyturn.runs.player import Job, Player
from manyturn.runs.reader import Place, episode_reader
from manyturn.runs.replaying import with_logged_arms
from manyturn.runs.store import Slot, Store, open_store
from manyturn.runs.taskset import load_tasks
from manyturn.scorers.judging import Rubric


def scratch_path(run: Path) -> Path:
    """Where the forks' calls wait. In the run they would outlive their conversation's erasure."""
    return Path(f"{run}-blame")


class Logged:
    def __init__(
        self, run: Path, model: NamedModel, scorer: str | None, rubric: Rubric | None, trust: bool
    ) -> None:
        if getattr(model.model, "keeps_session", False):
            raise InputError(
                f"{model.name} keeps a session, so it cannot take over in the middle of a log. "
                "Give a function or a server."
            )
        self._run, self._model, self._scorer, self._trust = run, model, scorer, trust
        self._grades_last = rubric is not None and rubric.per == "episode"

    async def prepare(
        self, due: Mapping[Slot, Place], stack: AsyncExitStack, store: Store, budget: Budget
    ) -> None:
        with episode_reader(self._run) as read:
            tasks = [self._task(slot, place, read(slot)) for slot, place in due.items()]
        self._tasks: dict[str, Task] = {}
        if not (answered := [task for task in tasks if task.meta[LOG]["replies"]]):
            return
        loaded = load_tasks(answered, scorer=self._scorer)
        protocol = "replay:history=own" + ",grade=last" * self._grades_last
        stack.push_async_callback((resources := Resources()).close)
        plan = make_plan(loaded, [self._model], [protocol], [], Options(seed=0), 1, resources)
        self._plan = with_logged_arms(plan, self._run)
        self._tasks = {t.id: t for t in loaded.by_version.values() if t.id in plan.arms[0].turns}
        scratch = stack.enter_context(open_store(scratch_path(self._run), private=True))
        self._player = Player(self._plan, scratch, budget)

    async def subject(self, slot: Slot, place: Place, episode: Episode) -> Subject | None:
        """`None` for a log with no reply to grade."""
        if (task := self._tasks.get(_task_id(slot, place))) is None:
            return None
        logged, live = (Job.planned(self._plan, task, arm, 0) for arm in self._plan.arms)
        again = await self._player.play(logged)
        if again.score is None:
            raise ManyturnError(again.ending.reason)
        each = not (self._grades_last or task.meta[LOG].get("has_key"))
        return Subject(
            again,
            self._player,
            live,
            temperature=task.temperature,
            max_tokens=None,
            graded=(answering_turns(again) if each else []) or [len(again.turns) - 1],
            numbers=_numbers(episode, again),
        )

    def _task(self, slot: Slot, place: Place, episode: Episode) -> Task:
        task = logged_task(episode)
        specs = [spec for spec in (task.scorer, *(t.scorer for t in task.turns)) if spec]
        if self._scorer is None and not (specs or task.turns or task.answer is not None):
            raise InputError(
                f"The conversation {task.id!r} of {self._run} has no answer key, so its forks "
                "cannot be graded. Add --rubric NAME; see: manyturn list rubrics"
            )
        if self._scorer is None and not self._trust and any(map(needs_trust, specs)):
            raise InputError(
                f"{self._run} names a scorer that would run code or contact an address. "
                "If you trust the file, pass --trust."
            )
        return replace(task, id=_task_id(slot, place))


def _task_id(slot: Slot, place: Place) -> str:
    return f"{place.task.id}#{digest(place.task.version, place.arm.id, slot.repeat)[:8]}"


def _numbers(stored: Episode, again: Episode) -> list[int]:
    """A replay leaves out greetings, and joins replies that follow each other."""
    opening = next(at for at, each in enumerate(stored.messages) if each.role in ("user", "tool"))
    at = sum(turn.position < opening for turn in stored.turns)
    numbers = []
    for turn in again.turns:
        said = again.messages[turn.position]
        for later in range(at, len(stored.turns)):
            own = stored.messages[stored.turns[later].position]
            if said.text.endswith(own.text) and len(own.tool_calls) == len(said.tool_calls):
                at = later + 1
                break
        numbers.append(max(at, 1))
    return numbers
