"""Plays real protocols into samples, and rewards them."""

from types import SimpleNamespace

from msgspec.structs import replace

import manyturn as mt
from manyturn.context.resources import Resources
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.envs.making import make_env
from manyturn.runs.taskset import TaskSet
from manyturn.scorers import TaskScorer
from manyturn.training.recipe import Recipe
from manyturn.training.rewards import Rewards
from manyturn.training.samples import Sample
from support.fakes import FakeModel

NINE = mt.Task("nine", "What is 4 + 5?", ("Add two numbers.", "One is 4.", "One is 5."), "9")
UNRECORDED = SimpleNamespace(wrap=lambda model, version, arm_id: model)


class Noting:
    def __init__(self, env):
        self.env, self.steps, self.close = env, [], env.close

    async def start(self):
        self.steps.append(await self.env.start())
        return self.steps[-1]

    async def step(self, reply):
        self.steps.append(await self.env.step(reply))
        return self.steps[-1]


async def played(protocol, *replies, task=NINE, model=None, **given):
    env = Noting(make_env(PROTOCOLS.find(protocol), task, 0, TaskScorer(), **given))
    episode = await mt.rollout(model or FakeModel(*replies), env, mt.Options(seed=0))
    episode = replace(episode, task=task, arm=mt.Arm("a", "fake", protocol))
    return Sample(episode, tuple(env.steps), group=0)


def rewards_of(*specs, tasks=(NINE,), judge=None, seed=0):
    stage = TaskSet({task.id: task for task in tasks}, TaskScorer(), "python", set())
    resources = Resources({"judge": (judge, "1")} if judge else {})
    cast = SimpleNamespace(stages=[stage], resources=resources)
    return Rewards(Recipe(model="hf:m", tasks="t", rewards=specs, seed=seed), cast)


async def paid(spec, sample, policy=None, **given):
    """One component's value at each turn, or `None` if the sample is unscored."""
    rewards = rewards_of(spec, tasks=[sample.episode.task], **given)
    graded = await rewards.grader(policy, UNRECORDED)(sample)
    return None if graded.left_out else list(graded.components[0])
