"""A run of pairs from forks: at most one for each episode of the source."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from manyturn.core.episodes import SUCCESS, Episode
from manyturn.core.errors import FatalError, InputError, describe
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.tasks import Task
from manyturn.data.pairing.forking import Forker, pair_at_turn, pair_of_segments
from manyturn.data.pairing.shelf import ALIKE, Scored, Shelf, novel_wording, scored_episodes
from manyturn.data.rejections import Fault
from manyturn.data.sifting import NO_VERDICT, Pace, RejectedError, Tally
from manyturn.envs.users.asking import Asker
from manyturn.runs.derived import DerivedStore, open_derived
from manyturn.runs.named_models import NamedModel, model_loader
from manyturn.runs.plan import Plan
from manyturn.runs.player import Job, OnReply, Player
from manyturn.runs.preferences import Pair
from manyturn.runs.reader import read_episode
from manyturn.runs.rebuilding import Rebuilder, Renamed
from manyturn.runs.recording import Recorder
from manyturn.runs.runner import Outcome

log = logging.getLogger("manyturn")

TURN_CHECKS = {"tie": "a tie"} | ALIKE
SEGMENT_CHECKS = (
    {"no_fault": "no faulty turn", "no_better": "no better continuation"} | NO_VERDICT | ALIKE
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Forking:
    """How to fork. With a `judge` the pairs are segments, and without one single turns."""

    samples: int
    continuations: int
    turn: int | None
    judge: str | None
    limit: int | None
    renamed: Renamed


class _Due(NamedTuple):
    pair_id: str
    origin: Scored
    task: Task
    turns: int


class _Note(Struct, frozen=True):
    wording: str = ""
    fault: Fault | None = None


async def pair_forks(run: Path, out: Path, how: Forking, pace: Pace, tally: Tally) -> None:
    origins = [each for each in scored_episodes(run) if each.turns]
    async with AsyncExitStack() as stack:
        rebuilder = Rebuilder(run, stack, how.renamed)
        origins = _sampled(origins, run)
        origins = [each for each in origins if not how.judge or each.score < SUCCESS][: how.limit]
        arms = {each.arm.id: each.arm for each in origins}
        plans = {arm_id: await rebuilder.plan(arm) for arm_id, arm in arms.items()}
        judge = model_loader(stack)(how.judge) if how.judge else None
        store = stack.enter_context(open_derived(out, run))
        await _Pairer(run, store, plans, how, judge, pace).run(origins, tally)


def _sampled(origins: Sequence[Scored], run: Path) -> list[Scored]:
    sampled = [each for each in origins if each.arm.settings.get("temperature") != 0]
    cause = "played at temperature 0, so a fork would only repeat the episode."
    if not sampled:
        raise InputError(f"{run} was {cause} Run eval again with a higher --temperature.")
    if len(sampled) < len(origins):
        log.warning(f"{len(origins) - len(sampled):,} episodes are left out. Each was {cause}")
    return sampled


class _Pairer:
    def __init__(
        self,
        run: Path,
        store: DerivedStore,
        plans: Mapping[str, Plan],
        how: Forking,
        judge: NamedModel | None,
        pace: Pace,
    ) -> None:
        self._run, self._store, self._plans, self._how, self._pace = run, store, plans, how, pace
        self._shelf = Shelf(store, run, [plan.arms[0].arm for plan in plans.values()])
        self._players = {key: Player(plan, store, pace.budget) for key, plan in plans.items()}
        recorder = Recorder(store, pace.budget)
        self._judge = recorder.wrap(judge.model, judge.version, "") if judge else None
        self._settings = how.samples, how.continuations, how.turn, judge.version if judge else ""
        self._wordings: set[str] = set()

    async def run(self, origins: Sequence[Scored], tally: Tally) -> None:
        every = list(map(self._due, origins))
        self._shelf.keep_only({due.pair_id for due in every})
        notes = [self._settled(due) for due in every]
        self._wordings = {note.wording for note in notes if note}
        left = [due for due, note in zip(every, notes, strict=True) if not note]
        try:
            await self._pace.run(left, self._play, total=len(every))
        finally:
            for due in every:
                if (note := self._settled(due)) is None:
                    tally.unfinished += 1
                elif note.fault:
                    tally.rejections.add(due.task.id, note.fault)
                else:
                    tally.kept += 1

    def _due(self, origin: Scored) -> _Due:
        task = self._plans[origin.arm.id].tasks.by_version[origin.task.version]
        pair_id = digest(self._settings, origin.arm.id, origin.task.version, origin.repeat)[:16]
        return _Due(pair_id, origin, task, origin.turns * self._how.samples)

    def _settled(self, due: _Due) -> _Note | None:
        note = self._store.find_note(due.pair_id, _Note)
        return note if note and (note.fault or self._shelf.holds(due.pair_id)) else None

    async def _play(self, due: _Due, on_reply: OnReply) -> Outcome:
        origin, plan = due.origin, self._plans[due.origin.arm.id]
        episode = read_episode(self._run, origin.arm, origin.task, origin.repeat)
        job = Job.planned(plan, due.task, plan.arms[0], origin.repeat)
        forker = Forker(self._players[origin.arm.id], job, on_reply)
        try:
            pair = await self._pair(forker, episode)
            note = _Note(novel_wording(pair, self._wordings))
            self._shelf.save(due.pair_id, pair)
        except RejectedError as rejection:
            note = _Note(fault=rejection.fault)
        except FatalError:
            raise
        except Exception as error:
            return Outcome(forker.tokens, describe(error))
        self._store.save_note(due.pair_id, note)
        return Outcome(forker.tokens)

    async def _pair(self, forker: Forker, episode: Episode) -> Pair:
        how, turns, seed = self._how, len(episode.turns), forker.job.seed
        if self._judge:
            return await pair_of_segments(forker, episode, Asker(self._judge, seed), how.samples)
        turn = min(how.turn, turns) - 1 if how.turn else derive_seed(seed, "turn") % turns
        return await pair_at_turn(forker, episode, turn, how.samples, how.continuations)
