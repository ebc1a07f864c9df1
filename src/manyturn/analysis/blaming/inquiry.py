"""Blaming the failed episodes of a run, and keeping each finding as it comes."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from manyturn.analysis.blaming.episode import blame_episode
from manyturn.analysis.blaming.findings import BLAME, Blame, read_blames
from manyturn.analysis.blaming.forking import Forks
from manyturn.analysis.blaming.logs import Logged, scratch_path
from manyturn.analysis.blaming.subjects import Played
from manyturn.core.episodes import SUCCESS, Episode
from manyturn.core.errors import FatalError, InputError, describe
from manyturn.core.hashing import digest
from manyturn.core.tasks import Task
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.runs import database
from manyturn.runs.budget import Budget
from manyturn.runs.findings import drop_findings, read_findings, save_findings
from manyturn.runs.logs.conversation import LOGGED
from manyturn.runs.named_models import model_loader
from manyturn.runs.player import OnReply
from manyturn.runs.progress import Progress
from manyturn.runs.reader import Place, episode_reader, read_slots
from manyturn.runs.rebuilding import Renamed
from manyturn.runs.runner import Outcome, Runner
from manyturn.runs.store import Slot, Store, open_store
from manyturn.scorers.judging import load_rubric

GOOD_ENOUGH = 0.7
"""The default success on a rubric's scale, where a judge seldom gives full marks."""

_BLAMELESS = "blameless-v1"
"""The finding of a log that was graded and had not failed. It holds the settings' hash."""
_REPLIES_A_TURN = 40


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    samples: int = 32
    temperature: float | None = None
    min_score: float | None = None
    tasks: Sequence[str] = ()
    limit: int | None = None
    rubric: str | None = None
    judge: str | None = None
    renamed: Renamed = field(default_factory=Renamed)


class _Case(NamedTuple):
    slot: Slot
    place: Place

    @property
    def task(self) -> Task:
        return Task(self.place.task.id)

    @property
    def turns(self) -> int:
        return _REPLIES_A_TURN * max(1, len(self.place.summary.latencies_s))


class Inquiry:
    """One command's work on one run. `blames` has the findings of earlier commands too."""

    def __init__(self, run: Path, settings: Settings) -> None:
        self.run, self.settings = run, settings
        self.places = {slot: place for slot, place in read_slots(run).items() if not slot.branch}
        self.is_of_logs = not _was_played(run, self.places)
        self._rubric = load_rubric(settings.rubric) if settings.rubric else None
        self._check()
        usual = GOOD_ENOUGH if self._rubric and self._rubric.kind == "scale" else 1.0
        self.success = min(settings.min_score or usual, 1.0) - (1 - SUCCESS)
        # Repeat by repeat, so that any first part covers as many tasks as it can.
        suspects = sorted(filter(self._is_suspect, self.places), key=lambda slot: slot.repeat)
        if named := set(settings.tasks):
            suspects = [slot for slot in suspects if self.places[slot].task.id in named]
        self.cases = suspects[: settings.limit]
        self.beyond_limit = len(suspects) - len(self.cases)
        self.blames: dict[Slot, Blame] = {}
        self.blameless: set[Slot] = set()

    @property
    def unfinished(self) -> int:
        return len(self.cases) - len(self.blames) - len(self.blameless)

    async def conduct(self, concurrency: int, budget: Budget, progress: Progress) -> None:
        async with AsyncExitStack() as stack:
            source, versions = self._source(stack)
            how = self.settings
            self._hash = digest(how.samples, how.temperature, self.success, versions)[:16]
            stored = read_blames(self.run)
            passed = read_findings(self.run, _BLAMELESS, str)
            self.blameless = {slot for slot in self.cases if passed.get(slot) == self._hash}
            self.blames = {
                slot: blame
                for slot in self.cases
                if (blame := stored.get(slot)) and blame.settings == self._hash
            }
            settled = self.blameless | self.blames.keys()
            due = {slot: self.places[slot] for slot in self.cases if slot not in settled}
            outdated = [s for s in stored if s in self.places and not self._is_suspect(s)]
            if not (due or outdated):
                return
            store = stack.enter_context(open_store(self.run))
            await source.prepare(due, stack, store, budget)
            drop_findings(store, BLAME, outdated)
            read = stack.enter_context(episode_reader(self.run))
            play = partial(self._blame, source, store, read, asyncio.Semaphore(concurrency))
            runner: Runner[_Case] = Runner(play, concurrency, budget, progress)
            await runner.run([_Case(*each) for each in due.items()], total=len(self.cases))
        if self.is_of_logs and not self.unfinished:
            scratch_path(self.run).unlink(missing_ok=True)

    async def _blame(
        self,
        source: Played | Logged,
        store: Store,
        read: Callable[[Slot], Episode],
        room: asyncio.Semaphore,
        case: _Case,
        on_reply: OnReply,
    ) -> Outcome:
        slot, forks = case.slot, None
        try:
            subject = await source.subject(slot, case.place, read(slot))
            score = subject.episode.score if subject else None
            if subject is None or score is None or score.value >= self.success:
                drop_findings(store, BLAME, [slot])
                save_findings(store, _BLAMELESS, {slot: self._hash})
                self.blameless.add(slot)
                return Outcome.of(subject.episode) if subject else Outcome(0)
            forks = Forks(subject, self.success, room, on_reply)
            blame = await blame_episode(forks, self.settings.samples, self.settings.temperature)
        except FatalError:
            raise
        except Exception as error:
            return Outcome(forks.tokens if forks else 0, describe(error))
        counts = {"forks": forks.played, "errors": forks.errors, "calls": forks.calls}
        blame = replace(blame, **counts, success=self.success, settings=self._hash)
        drop_findings(store, _BLAMELESS, [slot])
        save_findings(store, BLAME, {slot: blame})
        self.blames[slot] = blame
        return Outcome(forks.tokens)

    def _source(self, stack: AsyncExitStack) -> tuple[Played | Logged, list[str]]:
        """Where the subjects come from, and the versions of what the run itself does not fix."""
        how, rubric = self.settings, self._rubric
        if not self.is_of_logs:
            return Played(self.run, how.renamed), []
        load, [spec] = model_loader(stack), how.renamed.models
        model, judge = load(spec), how.judge or str(spec)
        scorer = f"judge:model=[{judge}],rubric=[{how.rubric}]" if rubric else None
        versions = [model.version, *([load(judge).version, rubric.version] if rubric else [])]
        return Logged(self.run, model, scorer, rubric, how.renamed.trust), versions

    def _is_suspect(self, slot: Slot) -> bool:
        """Whether it failed, or is a log that has yet to be graded."""
        place = self.places[slot]
        if place.summary.score is None:
            return self.is_of_logs and place.summary.unscored
        return place.summary.score < self.success and (self.is_of_logs or _is_played(place))

    def _check(self) -> None:
        how = self.settings
        if not any(p.summary.score is not None or p.summary.unscored for p in self.places.values()):
            raise InputError(f"{self.run} holds no finished episode, so there is nothing to blame.")
        ids = {place.task.id for place in self.places.values()}
        for unknown in (each for each in how.tasks if each not in ids):
            near = get_close_matches(unknown, ids, n=1, cutoff=0)
            raise InputError(f"{self.run} has no task {unknown!r}. Did you mean {near[0]!r}?")
        if self.is_of_logs and len(how.renamed.models) != 1:
            raise InputError(
                f"{self.run} holds logs, which no model of yours played. Name one to play the "
                f"forks, and a rubric: manyturn blame {self.run} --model SPEC --rubric goal-reached"
            )
        if not self.is_of_logs and (how.rubric or how.judge):
            raise InputError(
                f"{self.run} is an evaluation, whose own scorers grade the forks. "
                "Leave out --rubric and --judge, which are for logs."
            )
        if how.judge and not how.rubric:
            raise InputError("--judge needs a rubric. Add --rubric; see: manyturn list rubrics")


def _is_played(place: Place) -> bool:
    return place.arm.model != LOGGED and PROTOCOLS.knows(place.arm.protocol)


def _was_played(run: Path, places: Mapping[Slot, Place]) -> bool:
    with database.reading(run) as sql:
        has_replies = sql.execute("SELECT 1 FROM replies LIMIT 1").fetchone()
    one_an_arm = {slot.arm: place for slot, place in places.items()}
    return bool(has_replies) and any(map(_is_played, one_an_arm.values()))
