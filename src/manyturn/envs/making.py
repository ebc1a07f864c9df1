"""Puts together the `Env` of one episode."""

from manyturn.core.interfaces import Env, Model, Scorer
from manyturn.core.registry import Part
from manyturn.core.tasks import Task
from manyturn.envs.catalogue import TOOLS
from manyturn.envs.tools.env import ToolEnv
from manyturn.envs.tools.toolbox import UserTools

FIXED_SEED = "env_seed"
"""The key in a task's `meta` of a seed that draws its instance, the same in every repeat."""


def make_env(
    protocol: Part[Env], task: Task, seed: int, scorer: Scorer, *, user: Model | None = None
) -> Env:
    """The protocol, inside the tools that the task names."""
    seed = task.meta.get(FIXED_SEED, seed) if task.protocol else seed

    def inner(scorer: Scorer, user_tools: UserTools | None) -> Env:
        return protocol.build(task=task, seed=seed, scorer=scorer, user=user, user_tools=user_tools)

    if task.tools is None:
        return inner(scorer, None)
    return ToolEnv(inner, scorer, TOOLS.find(task.tools).build(task=task, seed=seed))
