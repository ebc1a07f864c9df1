"""The conformance check of whatever `eval` would play, given the same specs."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, NoReturn

from manyturn.context.resources import Resources
from manyturn.core.calls import Options, Reply
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Env, Model
from manyturn.core.messages import Json, Message
from manyturn.envs.conformance import CHECKS, Failure, find_failures
from manyturn.envs.conformance.arbitrary import Arbitrary
from manyturn.envs.making import make_env
from manyturn.envs.tools.env import ToolEnv
from manyturn.envs.toolset import Toolset
from manyturn.runs.named_models import ModelSource, model_loader
from manyturn.runs.plan import PlannedArm, make_plan
from manyturn.runs.taskset import TaskSet
from manyturn.scorers.judging.scorer import JudgeModel, Session, judging_in


class Checked(NamedTuple):
    """What the check of one protocol found."""

    protocol: str
    tasks: int
    failures: list[Failure]

    def to_dict(self) -> dict[str, Json]:
        failures = [{"check": each.check, "problem": each.problem} for each in self.failures]
        return {"protocol": self.protocol, "tasks": self.tasks, "failures": failures}

    def lines(self) -> list[str]:
        verdict = "FAILED" if self.failures else f"passed ({', '.join(CHECKS)})"
        first = f"{self.protocol}, on {self.tasks} task{'s' * (self.tasks > 1)}: {verdict}"
        return [first, *map(str, self.failures)]


async def check_protocols(
    tasks: TaskSet,
    protocols: Sequence[str] = (),
    *,
    model: ModelSource | None = None,
    user: ModelSource | None = None,
    tools: str | None = None,
    side_effects: bool = False,
) -> AsyncIterator[Checked]:
    """Check each protocol, by default those of the tasks, on every task that it applies to."""
    await (toolset := Toolset(tools)).check(tasks.by_version.values())
    async with contextlib.AsyncExitStack() as stack:
        load, resources = model_loader(stack), Resources()
        stack.push_async_callback(resources.close)
        policy, speaker = load(model or Arbitrary()), load(user) if user else None
        plan = make_plan(
            tasks, [policy], protocols, (), Options(), 1, resources, user=speaker, tools=toolset
        )
        remembered = _Remembered(speaker.model) if speaker else None
        journal = None if side_effects else _NoSideEffects()
        judges: dict[str, Model] = {}

        def remembering(judge: JudgeModel) -> Model:
            return judges.setdefault(judge.spec, _Remembered(resources.adopt(judge)[0]))

        def make(arm: PlannedArm, seed: int) -> Env:
            playable = [task for task in tasks.by_version.values() if task.id in arm.turns]
            return make_env(
                *(arm.protocol, playable[seed % len(playable)], seed, tasks.scorer),
                user=remembered,
                tools=toolset,
                journal=journal,
            )

        for arm in plan.arms:
            # Among our own tools, the journal stops just those calls that may not be made.
            guarded = all(isinstance(make(arm, seed), ToolEnv) for seed in range(len(arm.turns)))
            with judging_in(Session(remembering, salt="")):
                failures = await find_failures(
                    partial(make, arm),
                    policy.model,
                    seeds=range(len(arm.turns)),
                    side_effects=side_effects or guarded,
                )
            yield Checked(arm.protocol.spec, len(arm.turns), failures)


class _Remembered:
    """Answers a request as it did the first time, as a run does for a user or a judge."""

    def __init__(self, model: Model) -> None:
        self._model, self.weighs_choices = model, getattr(model, "weighs_choices", False)
        self._replies: dict[str, Reply] = {}

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        key = digest(messages, options.request(), options.purpose)
        if key not in self._replies:
            self._replies.setdefault(key, await self._model.reply(messages, options))
        return self._replies[key]


class _NoSideEffects:
    """A journal is consulted before each call to a tool that is not replayable."""

    async def find(self, key: str) -> NoReturn:
        raise InputError(
            "The check would call these tools many times over, and they may act on the world. "
            "If that is harmless, add ,replayable=true to their spec, or pass --side-effects."
        )

    async def save(self, values: Mapping[str, Json]) -> None:
        """Nothing is ever run."""
