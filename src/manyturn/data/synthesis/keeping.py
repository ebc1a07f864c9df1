"""Rejection sampling: each task is played until enough of its episodes pass, and those stay."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from msgspec import Struct

from manyturn.core.episodes import SUCCESS, Episode
from manyturn.core.errors import FatalError, describe
from manyturn.data.rejections import Fault
from manyturn.data.sifting import Pace, RejectedError, Tally
from manyturn.envs.users.cues import spoken
from manyturn.runs.derived import DerivedStore
from manyturn.runs.plan import Plan
from manyturn.runs.player import Job, OnReply, Player
from manyturn.runs.preferences import wording_of
from manyturn.runs.runner import Outcome, Planned, enter_plan
from manyturn.runs.store import Slot
from manyturn.runs.summary import summarise

Check: TypeAlias = Callable[[Episode], Awaitable[None]]
"""Raises `RejectedError` for an episode that is not to be kept."""

CHECKS = {
    "truncated": "a reply or conversation that was cut short",
    "empty": "an empty reply",
    "user": "a fault of the simulated user",
    "duplicate": "repeating a kept conversation",
}


@dataclass(frozen=True, slots=True)
class Sieve:
    """What an episode must pass."""

    keep: int = 1
    """The most episodes of one task and arm."""
    min_score: float = 1.0
    check: Check | None = None


class _Verdict(Struct, frozen=True):
    """What is known of an episode whatever the cap and the threshold, which may yet change."""

    score: float
    wording: str
    fault: Fault | None


def refuse_foreign(store: DerivedStore) -> None:
    if any(store.find_note(slot, _Verdict) is None for slot in store.held()):
        raise store.foreign("data synth")


class Keeper:
    """Plays one plan into a run that `refuse_foreign` has accepted."""

    def __init__(self, plan: Plan, store: DerivedStore, sieve: Sieve, pace: Pace) -> None:
        self._plan, self._store, self._sieve, self._pace = plan, store, sieve, pace
        self._player = Player(plan, store, pace.budget)
        self._targets = list(enter_plan(replace(plan, repeats=1), store))
        self._kept: dict[tuple[int, int], list[Slot]] = defaultdict(list)
        self._wordings: set[str] = set()
        self._sift_again()

    async def run(self, tally: Tally) -> None:
        """Play what is due, and fill in the tally however that ends."""
        try:
            due = [target for target in self._targets if any(self._open_slots(target))]
            await self._pace.run(due, self._fill, total=len(self._targets))
        finally:
            for target in self._targets:
                self._count(target, tally)

    def _sift_again(self) -> None:
        """Hold what earlier commands kept of these tasks and arms to this command's sieve."""
        targets, dropped = {target.slot[:2] for target in self._targets}, []
        for slot in self._store.held():
            verdict = self._store.find_note(slot, _Verdict)
            assert verdict is not None
            if slot[:2] in targets and (self._is_full(slot) or self._fault(verdict)):
                dropped.append(slot)
            else:
                self._hold(slot, verdict)
        self._store.drop(dropped)

    def _open_slots(self, target: Planned) -> Iterator[Slot]:
        """The attempts that may yet be kept. One that passed, and was dropped, replays for free."""
        for slot in self._unkept(target):
            if self._is_full(slot):
                return
            verdict = self._store.find_note(slot, _Verdict)
            if verdict is None or not self._fault(verdict):
                yield slot

    async def _fill(self, target: Planned, on_reply: OnReply) -> Outcome:
        tokens, failure = 0, None
        for slot in self._open_slots(target):  # One by one, so that none is paid for in vain.
            job = Job.planned(self._plan, target.task, target.arm, slot.repeat)
            episode = await self._player.play(job, on_reply=on_reply)
            tokens += Outcome.of(episode).tokens
            try:
                failure = await self._settle(slot, episode) or failure
            except FatalError:
                raise
            except Exception as error:  # From a judge, or from storing the user's own state.
                failure = describe(error)
        return Outcome(tokens, None if self._is_full(target.slot) else failure)

    async def _settle(self, slot: Slot, episode: Episode) -> str | None:
        """Keep or reject an episode, or else say what failed outside the model."""
        summary = summarise(episode)
        if not episode.score and not summary.spoiled:
            return summary.reason
        fault = Fault("user", summary.reason) if summary.spoiled else _flaw(episode)
        try:
            if not fault and self._sieve.check:
                await self._sieve.check(episode)
        except RejectedError as rejection:
            fault = rejection.fault
        verdict = _Verdict(summary.score or 0.0, wording_of(episode.messages), fault)
        self._store.save_note(slot, verdict)  # First: an episode with no note counts as foreign.
        if not self._fault(verdict):
            self._store.save_episode(slot, episode, summary)
            self._hold(slot, verdict)
        return None

    def _fault(self, verdict: _Verdict) -> Fault | None:
        if verdict.fault:
            return verdict.fault
        if verdict.score < self._sieve.min_score * SUCCESS:
            return Fault("score", f"scored {verdict.score:.3g}")
        return Fault("duplicate", "word for word") if verdict.wording in self._wordings else None

    def _count(self, target: Planned, tally: Tally) -> None:
        tally.kept += len(self._kept[target.slot[:2]])
        tally.unfinished += any(self._open_slots(target))
        for slot in self._unkept(target):
            verdict = self._store.find_note(slot, _Verdict)
            if fault := verdict and self._fault(verdict):
                tally.rejections.add(target.task.id, fault)

    def _unkept(self, target: Planned) -> Iterator[Slot]:
        slots = (target.slot._replace(repeat=repeat) for repeat in range(self._plan.repeats))
        return (slot for slot in slots if slot not in self._kept[slot[:2]])

    def _is_full(self, slot: Slot) -> bool:
        return len(self._kept[slot[:2]]) >= self._sieve.keep

    def _hold(self, slot: Slot, verdict: _Verdict) -> None:
        self._kept[slot[:2]].append(slot)
        self._wordings.add(verdict.wording)


def _flaw(episode: Episode) -> Fault | None:
    """What would be bad to learn, whatever the score. A user who talks on is no such thing."""
    if any(turn.truncated for turn in episode.turns):
        return Fault("truncated", "a reply reached --max-tokens")
    if episode.ending.kind == "truncated" and episode.ending.reason != "max_turns":
        return Fault("truncated", episode.ending.reason)
    for number, reply in enumerate(
        (each for each in episode.messages if each.role == "assistant"), 1
    ):
        if not (reply.tool_calls or spoken(reply)):
            return Fault("empty", f"reply {number}")
    return None
