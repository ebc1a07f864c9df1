"""Having a model propose blueprints, and mend those that fail their proof."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from msgspec import Struct

from manyturn.context.reading import clipped
from manyturn.core.episodes import Ending, Score, Step
from manyturn.core.errors import InputError
from manyturn.core.hashing import derive_seed
from manyturn.core.interfaces import Env
from manyturn.core.registry import Part
from manyturn.core.tasks import Task
from manyturn.data.rejections import Fault
from manyturn.data.sifting import Pace, RejectedError, Tally
from manyturn.data.synthesis.blueprints import Blueprint, Trial, prove, read_blueprint, try_calls
from manyturn.envs.dialogue import Dialogue, Steps
from manyturn.envs.making import FIXED_SEED
from manyturn.envs.toolset import Toolset
from manyturn.envs.users.audit import ATTEMPTS
from manyturn.envs.users.cues import spoken
from manyturn.runs.derived import DerivedStore
from manyturn.runs.plan import Plan
from manyturn.runs.player import Job, OnReply, Player
from manyturn.runs.runner import Outcome
from manyturn.scorers import TaskScorer

CHECKS = {
    "unreadable": "not being the JSON that was asked for",
    "failed_call": "a call that failed",
    "no_effect": "changing and reading nothing",
    "unstated": "an argument that the agent could not know",
    "unrepeatable": "ending in another state when run again",
    "duplicate": "repeating the calls of another",
}

_STATE_TOKENS = 3000
_FEEDBACK_TOKENS = 500
_FORM = {
    "request": "what the user wants, in their own words",
    "facts": ["a sentence that the user says when asked, such as: My order number is 12."],
    "calls": [{"name": "a tool", "arguments": {"a parameter": "its value"}}],
}


def draft_tasks(count: int, personas: Sequence[str], system: str | None, seed: int) -> list[Task]:
    """Each has a seed for its tools, so that the proof and every play meet the same world."""
    return [
        Task(
            f"blueprint-{index + 1}",
            system=system,
            meta={
                FIXED_SEED: derive_seed(seed, index) % 2**32,
                "persona": personas[index % len(personas)],
            },
        )
        for index in range(count)
    ]


async def check_tools(tools: Toolset, draft: Task) -> None:
    desk = tools.desk(draft, 0, 0)
    if desk is not None and not desk.replayable:
        raise InputError(
            f"A blueprint runs calls that a model made up, several times over, and {tools.name} "
            "may act on the world. If they do not, as with a mock or a scratch copy, add "
            ",replayable=true to their spec, or give their class `replayable = True`."
        )
    await tools.check([draft])
    if not (await try_calls(tools, draft)).definitions:
        raise InputError(f"All of {tools.name} are the user's tools. Give the agent one.")


def drafting(tools: Toolset, example: Task) -> Part[Env]:
    """The protocol. It holds the tools itself, as the model is to write calls and not make them."""

    def env(task: Task, seed: int) -> Env:
        async def play(chat: Dialogue) -> Steps:
            text, fault = _prompt(await try_calls(tools, task), Random(seed)), None
            for _ in range(ATTEMPTS):
                yield chat.say(text)
                try:
                    proved = await prove(read_blueprint(spoken(chat.messages[-1])), tools, task)
                except RejectedError as rejection:
                    fault = rejection.fault
                    text = f"{clipped(fault.detail, _FEEDBACK_TOKENS)}\nMend it. Write only JSON."
                else:
                    yield Step(score=Score(1.0), state=_Draft(proved, None), ending=Ending())
            yield Step(score=Score(0.0), state=_Draft(None, fault), ending=Ending())

        return Dialogue(task, TaskScorer(), play, turns=1)

    return Part("blueprint", env, wants=("task", "seed"), revision=tools.version(example))


def _prompt(trial: Trial, rng: Random) -> str:
    """A tool and a length are drawn, or a model would propose the same few chains each time."""
    functions = [each["function"] for each in trial.definitions]
    state = clipped(json.dumps(trial.before, ensure_ascii=False, default=str), _STATE_TOKENS)
    return (
        f"An agent has these tools:\n{json.dumps(functions, ensure_ascii=False)}\n\n"
        + (f"Their data at the start:\n{state}\n\n" if trial.before is not None else "")
        + f"Invent a realistic request of a user that takes about {rng.randint(2, 4)} calls, one "
        f"of them to {rng.choice(functions)['name']}. List the calls in order. Every argument must "
        "appear word for word in the request, a fact, or the result of an earlier call. "
        f"Write only a JSON object of this form:\n{json.dumps(_FORM)}"
    )


class _Draft(Struct, frozen=True):
    blueprint: Blueprint | None
    fault: Fault | None


class _Due(NamedTuple):
    task: Task
    turns: int = 1


@dataclass(frozen=True, slots=True)
class Drafter:
    """Plays a plan of the protocol `drafting`. Its episodes are not stored, only their results."""

    plan: Plan
    store: DerivedStore
    pace: Pace

    async def run(self, tally: Tally) -> dict[str, Blueprint]:
        """The proved blueprints, by the id of their draft."""
        drafts = list(self.plan.tasks.by_version.values())
        player = Player(self.plan, self.store, self.pace.budget)

        async def play(due: _Due, on_reply: OnReply) -> Outcome:
            episode = await player.play(Job.planned(self.plan, due.task, self.plan.arms[0], 0))
            if episode.score:
                cut = _Draft(None, Fault("unreadable", episode.ending.reason))
                self.store.save_note(self._key(due.task), episode.state or cut)
            return Outcome.of(episode)

        try:
            due = [_Due(task) for task in drafts if not self._noted(task)]
            await self.pace.run(due, play, total=len(drafts))
        finally:
            proved = self._count(drafts, tally)
        return proved

    def _count(self, drafts: Sequence[Task], tally: Tally) -> dict[str, Blueprint]:
        proved: dict[str, Blueprint] = {}
        first: dict[str, str] = {}
        for task in drafts:
            draft = self._noted(task) or _Draft(None, None)
            if draft.fault:
                tally.rejections.add(task.id, draft.fault)
            elif draft.blueprint is None:
                tally.unfinished += 1
            elif (other := first.setdefault(draft.blueprint.chain, task.id)) != task.id:
                tally.rejections.add(task.id, Fault("duplicate", f"the same as {other}"))
            else:
                proved[task.id] = draft.blueprint
        tally.kept = len(proved)
        return proved

    def _key(self, task: Task) -> object:
        return self.plan.arms[0].arm.id, task

    def _noted(self, task: Task) -> _Draft | None:
        return self.store.find_note(self._key(task), _Draft)
