"""Playing tools against a scripted model."""

import json

import manyturn as mt
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.envs.making import make_env
from manyturn.envs.toolset import Toolset
from manyturn.scorers import TaskScorer
from support.fakes import FakeModel

TASK = mt.Task("t", prompt="Go.", shards=("Go.",), answer="done")


def call(name, /, **arguments):
    return mt.ToolCall("", name, json.dumps(arguments))


def calling(*calls):
    return mt.Message("assistant", None, calls)


async def use(tools, *replies, task=TASK, protocol="full", seed=0):
    """An episode in which the model gives these replies, and then says that it is done."""
    replies = [calling(each) if isinstance(each, mt.ToolCall) else each for each in replies]
    env = make_env(PROTOCOLS.find(protocol), task, seed, TaskScorer(), tools=Toolset(tools))
    return await mt.rollout(FakeModel(*replies, "done"), env, mt.Options(seed=seed))


def results(episode):
    return [message.text for message in episode.messages if message.role == "tool"]


def assert_paired(messages):
    """Each call has an id of its own, and its result before anything else is said."""
    waiting, seen = [], set()
    for message in messages:
        if message.role == "tool":
            assert waiting, "a result without a call"
            assert message.tool_call_id == waiting.pop(0)
            continue
        assert not waiting, "a call without a result"
        for each in message.tool_calls:
            assert each.id and each.id not in seen
            seen.add(each.id)
            waiting.append(each.id)
    assert not waiting, "a call without a result"
