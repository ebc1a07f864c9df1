"""Logged replies as a model, so that they are graded exactly as new ones are."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from manyturn.core.calls import Options, Reply, Usage
from manyturn.core.episodes import Arm
from manyturn.core.errors import InputError, ModelError
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.envs.protocols.logged import LOG, Course
from manyturn.envs.protocols.replay import replay
from manyturn.runs.logs.conversation import LOGGED
from manyturn.runs.named_models import NamedModel
from manyturn.runs.plan import Plan, PlannedArm
from manyturn.runs.player import Job

log = logging.getLogger("manyturn")


@dataclass(frozen=True, slots=True, eq=False)
class Recorded:
    """Says the replies of one conversation in turn. It finds them by the first request's seed."""

    find: Callable[[int | None], Sequence[Message]]
    # So a run asks it at every turn, and never answers for it with the replies of another log.
    keeps_session = replayable = True

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        assert options.session is not None
        if self not in options.session:
            options.session[self] = iter(self.find(options.seed))
        if (message := next(options.session[self], None)) is None:
            raise ModelError("the log has no more replies")
        return Reply.of_call(messages, options, message, model=LOGGED, usage=Usage(0, 0))


def with_logged_arms(plan: Plan, out: Path) -> Plan:
    """The plan, led by an arm of the logged replies for each of its replays."""
    replays = [each for each in plan.arms if each.protocol.factory is replay]
    tasks = [task for task in plan.tasks.by_version.values() if LOG in task.meta]
    if tasks and out.exists() and plan.tasks.source.partition("\n")[0] == str(out.resolve()):
        raise InputError(f"{out} holds the conversations to replay. Give another file as --out.")
    if not replays:
        return plan
    if any(each.model.name == LOGGED for each in plan.arms):
        raise InputError(f"{LOGGED!r} names the logged replies. Give your model another name.")
    for notice in _notices(tasks):
        log.warning(notice)
    by_protocol = {each.protocol.spec: each for each in replays}
    return replace(plan, arms=[*(_logged(plan, like) for like in by_protocol.values()), *plan.arms])


def _logged(plan: Plan, like: PlannedArm) -> PlannedArm:
    by_seed: dict[int | None, Task] = {
        derive_seed(Job.planned(plan, task, like, repeat).seed, 0, "policy"): task
        for task in plan.tasks.by_version.values()
        for repeat in range(plan.repeats)
    }
    model = Recorded(lambda seed: Course(by_seed[seed], **like.protocol.options).replies)
    # Alike but for the model, which makes it the baseline of the others.
    protocol, settings = like.arm.protocol, like.arm.settings
    arm = Arm(digest(LOGGED, LOGGED, protocol, settings)[:16], LOGGED, protocol, settings=settings)
    return replace(like, arm=arm, model=NamedModel(LOGGED, model, LOGGED))


def _notices(tasks: Sequence[Task]) -> Iterator[str]:
    if keyless := sum(not t.turns and t.scorer is None and t.answer is None for t in tasks):
        yield (
            f"With no answer key, the score of {keyless:,} of the conversations is agreement with "
            "the logged replies, which get 1. To grade both, add: "
            "--scorer 'judge:model=[SPEC]'"
        )
