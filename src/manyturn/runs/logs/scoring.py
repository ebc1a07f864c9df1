"""Grading recorded replies by their tasks, on the player and runner that `eval` uses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from msgspec.structs import replace as changed

from manyturn.context.resources import Resources
from manyturn.core.calls import Options
from manyturn.core.episodes import Episode, Step, Turn
from manyturn.core.errors import InputError
from manyturn.core.interfaces import Env, Scorer
from manyturn.core.messages import Message
from manyturn.core.registry import Part
from manyturn.core.tasks import Task
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.envs.dialogue import Dialogue, Steps, finish, with_metrics
from manyturn.envs.making import make_env
from manyturn.runs.budget import Budget
from manyturn.runs.logs.conversation import LOGGED, logged_arm
from manyturn.runs.logs.writing import Writer
from manyturn.runs.named_models import NamedModel
from manyturn.runs.plan import Plan, PlannedArm
from manyturn.runs.player import Job, OnReply, Player
from manyturn.runs.progress import Progress
from manyturn.runs.replaying import Recorded
from manyturn.runs.runner import Outcome, Runner
from manyturn.runs.taskset import TaskSet

CONCURRENCY = 16

_protocol = cache(PROTOCOLS.find)


@dataclass(frozen=True, slots=True)
class Attempt:
    """A logged episode with its task, and how it is to be played."""

    logged: Episode
    task: Task
    replies: Sequence[Message]
    protocol: Part[Env]
    as_logged: bool
    """Whether the logged transcript stands, and only its last reply is graded."""

    @property
    def turns(self) -> int:
        return len(self.replies)


def attempt(logged: Episode, task: Task, tasks: TaskSet) -> Attempt:
    """Raises `InputError` if the replies do not fit the task."""
    said = [at for at, message in enumerate(logged.messages) if message.role == "assistant"]
    if not said:
        raise InputError("it has no reply")
    own = task.protocol or ("script" if task.turns else "full")
    if own == "full" and not task.tools and any(each.role == "user" for each in logged.messages):
        history, last = logged.messages[: said[-1]], logged.messages[said[-1]]
        return Attempt(logged, task, [last], _as_logged(history), as_logged=True)
    replies = [logged.messages[at] for at in said]
    env = make_env(_protocol(own), task, 0, tasks.scorer)
    if own in ("script", "full") and not task.tools:
        replies = [reply for reply in replies if not reply.tool_calls]
        if len(replies) == len(task.turns):  # The log holds the written history too.
            replies = [
                each for each, turn in zip(replies, task.turns, strict=True) if not turn.fixed
            ]
        if len(replies) != (wanted := getattr(env, "turns", 1)):
            raise InputError(
                f"task {task.id!r} asks for {wanted} replies, and it has {len(replies)}"
            )
    return Attempt(logged, task, replies, _protocol(own), as_logged=False)


def _as_logged(history: tuple[Message, ...]) -> Part[Env]:
    async def play(chat: Dialogue) -> Steps:
        chat.messages += history
        yield Step(history)
        yield finish(await chat.grade())

    def build(task: Task, scorer: Scorer) -> Env:
        return Dialogue(task, scorer, play, turns=1)

    return Part(LOGGED, build, wants=("task", "scorer"))


async def score_all(
    attempts: Sequence[Attempt],
    tasks: TaskSet,
    writer: Writer,
    resources: Resources,
    progress: Progress,
) -> int:
    """Grade each, and add it to the run. Returns how many failed for a reason outside the reply."""
    plan, budget, failures = Plan(tasks, [], Options(seed=0), 1, resources), Budget(None), 0

    async def play(each: Attempt, on_reply: OnReply) -> Outcome:
        nonlocal failures
        model = NamedModel(LOGGED, Recorded(lambda seed: each.replies), LOGGED)
        arm = PlannedArm(logged_arm(*_names(each)), model, each.protocol, {})
        player = Player(replace(plan, arms=[arm]), writer.store, budget)
        job = Job.planned(plan, each.task, arm, each.logged.repeat)
        played = await player.play(job, on_reply=on_reply)
        writer.add_all([_merged(each, played)])
        failures += played.score is None
        return Outcome.of(played)

    await Runner(play, CONCURRENCY, budget, progress).run(attempts, total=len(attempts))
    return failures


def _names(each: Attempt) -> tuple[str, str]:
    """The arm is named as `eval` would name it, so that its arms can be set against this one."""
    arm = each.logged.arm
    assert arm is not None
    if not each.as_logged:
        return arm.model, each.protocol.spec
    is_one_message = sum(message.role == "user" for message in each.logged.messages) == 1
    return arm.model, "full" if is_one_message and arm.protocol == LOGGED else arm.protocol


def _uncounted(turn: Turn) -> Turn:
    """A recorded reply costs nothing now, and what it cost then is unknown."""
    calls = (changed(call, usage=None) if call.purpose == "policy" else call for call in turn.calls)
    return changed(turn, calls=tuple(calls))


def _merged(each: Attempt, played: Episode) -> Episode:
    """The grade, with all that the log knows."""
    logged, score = each.logged, played.score
    assert logged.task is not None
    if score and logged.score:
        score = with_metrics(score, recorded_score=logged.score.value)
    state = next(
        (s for s in (played.state, logged.state) if s is not None), logged.task.meta or None
    )
    played = changed(played, score=score, state=state, turns=tuple(map(_uncounted, played.turns)))
    if not (each.as_logged and score and logged.turns):
        return played
    *earlier, last = (changed(turn, reward=0.0) for turn in logged.turns)
    judged = tuple(call for call in played.calls() if call.purpose != "policy")
    last = changed(last, reward=score.value, calls=last.calls + judged)
    return changed(played, messages=logged.messages, turns=(*earlier, last), ending=logged.ending)
