"""Playing one episode of a plan, or a fork of one, with every call recorded."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, Self, TypeAlias

from msgspec.structs import replace

from manyturn.context import build_chain
from manyturn.context.resources import Resources
from manyturn.core.calls import Options, Reply
from manyturn.core.episodes import Ending, Episode, Step
from manyturn.core.errors import FatalError, describe
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.interfaces import Env, Model
from manyturn.core.messages import Message
from manyturn.core.rollout import rollout
from manyturn.core.tasks import Task
from manyturn.envs.making import make_env
from manyturn.envs.speaking import Spoken
from manyturn.runs.budget import Budget
from manyturn.runs.forks import (
    UNCHANGED,
    Change,
    Fork,
    branch_name,
    check_env_replayable,
    check_sessions,
)
from manyturn.runs.journal import StoreJournal
from manyturn.runs.judging import Hearing, Judges
from manyturn.runs.listening import Listener
from manyturn.runs.plan import Plan, PlannedArm
from manyturn.runs.recording import Recorder
from manyturn.runs.store import Store
from manyturn.runs.traces import TracedScorer


class Job(NamedTuple):
    """An episode to play."""

    task: Task
    arm: PlannedArm
    repeat: int
    seed: int
    """The model's. It also tells this episode's tool calls from those of any other."""
    env_seed: int
    parent: Episode | None = None
    branch: str = ""
    change: Change = UNCHANGED

    @classmethod
    def planned(cls, plan: Plan, task: Task, arm: PlannedArm, repeat: int) -> Self:
        # No arm in the seed: arms share the calls that they have in common, and contrasts pair up.
        seed = derive_seed(plan.options.seed, task.id, repeat, "")
        return cls(task, arm, repeat, seed, seed)

    def fork(self, parent: Episode, turn: int, number: int, change: Change = UNCHANGED) -> Self:
        """Fork this job's episode, or one of its forks, at the turn with this index."""
        if not 0 <= turn < len(parent.turns):
            raise IndexError(f"an episode of {len(parent.turns)} turns has no turn at {turn}")
        branch = branch_name(parent.branch, turn, number)
        return self._replace(parent=parent, branch=branch, change=change)


class _Sides(NamedTuple):
    assistant: Model
    user: Model | None


Around: TypeAlias = Callable[[Env], Env]
OnReply: TypeAlias = Callable[[Reply], None]


class Venue(Protocol):
    """Where the jobs of one plan are played."""

    async def play(self, job: Job, around: Around | None, on_reply: OnReply | None) -> Episode: ...


ELSEWHERE: ContextVar[Callable[[Plan, Recorder], Venue] | None] = ContextVar("venue", default=None)
"""Makes each player's venue, if that is not this process. `cluster.on_ray` sets it."""


class Player:
    """Saves calls and tool results in the store, and leaves the episode to its caller."""

    def __init__(self, plan: Plan, store: Store, budget: Budget) -> None:
        self._venue = (ELSEWHERE.get() or ThisProcess)(plan, Recorder(store, budget))

    async def play(
        self, job: Job, *, around: Around | None = None, on_reply: OnReply | None = None
    ) -> Episode:
        """Play a job, with its `Env` inside `around`. A failure gives an episode in error.

        It raises `FatalError`, and `InputError` for a fork of what may not be played again.
        On a cluster a copy of `around` runs, so one that takes notes must be a method: the public
        attributes of its object are copied back.
        """
        return await self._venue.play(job, around, on_reply)


class ThisProcess:
    """The venue of a local command, and of each worker of a cluster."""

    def __init__(self, plan: Plan, recorder: Recorder) -> None:
        self._plan, self._recorder = plan, recorder
        self._judges = Judges(self._recorder, plan.resources)
        self._sides = {each.arm.id: self._recorded(each, each.arm.id) for each in plan.arms}

    async def play(self, job: Job, around: Around | None, on_reply: OnReply | None) -> Episode:
        plan, scorer = self._plan, TracedScorer(self._plan.tasks.scorer)
        model, user = self._sides_of(job)
        if fork := Fork(job.parent, job.branch, job.change) if job.parent else None:
            model, user = fork.assistant(model), fork.user(user) if user else None
        try:
            env = make_env(
                *(job.arm.protocol, job.task, job.env_seed, scorer),
                user=user,
                tools=plan.tools,
                journal=StoreJournal(self._recorder, job.arm.arm.id, job.task, job.seed),
            )
        except FatalError:
            raise
        except Exception as error:  # From building the user's own Env.
            return placed(failed(error), job)
        if job.parent:
            check_sessions(job.arm.model, plan.user)
            check_env_replayable(env, Step(tools=_tools_offered(job.parent)))
        env = around(env) if around else env
        if voice := job.arm.voice:
            recorded = self._recorder.wrap(voice, voice.identity, job.arm.arm.id)
            env = Spoken(env, recorded, job.env_seed if voice.varies else None)
        hearing = Hearing(self._judges)
        given = plan.options.temperature
        temperature = job.task.temperature if given is None else given
        playing = rollout(
            _Heard(model, scorer, hearing, on_reply),
            env,
            replace(plan.options, seed=job.seed, temperature=temperature),
        )
        episode = await hearing.around(playing)
        return placed(fork.checked(episode) if fork else episode, job)

    def _sides_of(self, job: Job) -> _Sides:
        """A session must hear every turn itself, so episodes that share seeds get one each."""
        if job.branch or job.seed != job.env_seed:
            models = filter(None, (job.arm.model, self._plan.user))
            if any(getattr(each.model, "keeps_session", False) for each in models):
                return self._recorded(job.arm, digest(job.arm.arm.id, job.seed, job.branch))
        return self._sides[job.arm.arm.id]

    def _recorded(self, arm: PlannedArm, sessions_id: str) -> _Sides:
        record, user = partial(self._recorder.wrap, arm_id=sessions_id), self._plan.user
        resources = Resources(self._plan.resources.loaded, record)
        chain = build_chain(record(arm.model.model, arm.model.version), arm.arm.context, resources)
        return _Sides(Listener(chain), record(user.model, user.version) if user else None)


def failed(error: Exception) -> Episode:
    return Episode((), (), Ending("error", describe(error)))


def placed(episode: Episode, job: Job) -> Episode:
    return replace(episode, task=job.task, arm=job.arm.arm, repeat=job.repeat, branch=job.branch)


def _tools_offered(episode: Episode) -> tuple[dict[str, object], ...]:
    calls = (call for call in episode.calls() if call.purpose == "policy")
    return tuple(next(filter(None, (call.request.get("tools") for call in calls)), ()))


@dataclass(slots=True)
class _Heard:
    model: Model
    scorer: TracedScorer
    hearing: Hearing
    on_reply: OnReply | None

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        reply = await self.model.reply(messages, options)
        self.scorer.note(reply)
        self.hearing.turns += 1
        if self.on_reply:
            self.on_reply(reply)
        return reply
