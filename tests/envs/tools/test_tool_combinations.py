"""Tools under every protocol and context strategy."""

import json
from itertools import takewhile
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

import manyturn as mt
from manyturn.context import CONTEXTS, build_chain
from manyturn.context.resources import Resources
from manyturn.envs import protocols, users
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.envs.making import make_env
from manyturn.envs.tools.env import ToolEnv
from manyturn.envs.toolset import Toolset
from manyturn.runs.taskset import load_tasks
from support.fakes import FakeModel
from support.tool_play import TASK, assert_paired, call, calling, results

# So tight that each strategy has something to rewrite.
OPTIONS = {
    "transcribe": "model=py:builtins:repr",
    "window": "turns=1",
    "hide-observations": "keep=1,step=2",
    "remind": "every=1",
    "summary": "tokens=40",
    "ergo": "threshold=-9",
    "retrieve": "top=1",
    "memory-tree": "top=1",
    "lessons": "path=[{lessons}]",
    "route": "cheap=other",
    "guard": f"classifier=[py:{__name__}:harmless]",
}
NAMES = [*protocols.PROTOCOLS, *users.PROTOCOLS, "interrupt"]
NAMES.remove("replay")  # It plays only logged conversations.


def harmless(*conversation):
    return 0.0


async def look(at: int) -> str:
    return f"Shelf {at} is empty. " * 3


class Agent:
    """Makes two tool steps in each turn, and checks every request as a strict server would."""

    def __init__(self):
        self.faults, self.steps = [], 0

    def behind(self, strategy):
        """It takes its cue from the real history, which the strategy may hide."""

        async def reply(messages, options):
            since_user = takewhile(lambda each: each.role != "user", reversed(messages))
            self.steps = sum(bool(each.tool_calls) for each in since_user)
            return await strategy.reply(messages, options)

        return SimpleNamespace(reply=reply)

    async def reply(self, messages, options):
        try:
            assert_paired(messages)
        except AssertionError as fault:
            self.faults.append(fault)
        message = mt.Message("assistant", "No. I say 1 + 1 = 3. The answer is 0.")
        if options.purpose == "policy" and options.prefill is None and options.tools:
            looks = calling(*(call("look", at=self.steps + i) for i in range(2)))
            message = looks if self.steps < 2 else message
        tokens = mt.Tokens(entropy=(1.0,)) if options.logprobs else None
        return mt.Reply.of_call(messages, options, message, tokens=tokens)


@pytest.fixture(scope="module")
def tasks():
    task_set = load_tasks("arithmetic:n=1,level=easy,split=train")
    (task,) = task_set.by_version.values()
    meta = {"facts": ["I have a cat."], "goal": "Get a sum.", "solution": "It is 2 + 2.\nSo 4."}
    turns = (mt.ScriptTurn("Look.", "0"), mt.ScriptTurn("Again."), mt.ScriptTurn("So?", "0"))
    return task_set.scorer, [replace(task, meta=meta), mt.Task("s", turns=turns)]


def env_for(protocol, scorer, candidates):
    user = FakeModel("What is the sum?") if protocol in users.PROTOCOLS else None
    if protocol == "in-place":
        user = FakeModel('{"wrong": "I say", "right": "I think"}')
    for task in candidates:
        try:
            return make_env(
                PROTOCOLS.find(protocol), task, 0, scorer, user=user, tools=Toolset(look)
            )
        except mt.NotApplicableError as error:
            refusal = error
    raise refusal


@pytest.mark.parametrize("protocol", NAMES)
async def test_every_strategy_keeps_each_call_with_its_result(protocol, tasks, tmp_path):
    (lessons := tmp_path / "lessons.json").write_text(json.dumps({"lessons": ["Look."]}), "utf-8")
    for name in CONTEXTS.builtin:
        agent, spec = Agent(), f"{name}:{OPTIONS.get(name, '').format(lessons=lessons)}"
        model = build_chain(agent, spec, Resources({"other": (agent, "1")}))
        episode = await mt.rollout(
            agent.behind(model), env_for(protocol, *tasks), mt.Options(seed=0)
        )
        assert episode.status == "done", (name, episode.ending)
        assert not agent.faults, name
        assert_paired(episode.messages)
        if name != "text-tools":  # It takes the tools out of the request.
            assert episode.score.metrics["tool_calls"] == len(results(episode)) > 0, name


async def test_a_protocol_may_have_another_text_graded_in_the_replys_place():
    seen = []

    class Supposing:
        def __init__(self, scorer, user_tools):
            self.scorer = scorer

        async def start(self):
            return mt.Step((mt.Message("user", "Go."),))

        async def step(self, reply):
            supposed = [mt.Message("assistant", "Suppose.")]
            return mt.Step(score=await self.scorer.score(TASK, supposed, None), ending=mt.Ending())

        async def close(self): ...

    async def score(task, messages, state):
        seen.extend(message.text[:8] for message in messages)
        return mt.Score(1.0)

    env = ToolEnv(Supposing, SimpleNamespace(score=score), Toolset(look).desk(TASK, 0, 0))
    await mt.rollout(FakeModel(calling(call("look", at=1)), "Said."), env, mt.Options())
    assert seen == ["Go.", "", "Shelf 1 ", "Suppose."]
