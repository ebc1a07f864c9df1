"""Puts together the `Env` of one episode."""

from manyturn.core.interfaces import Env, Model, Scorer
from manyturn.core.registry import Part
from manyturn.core.tasks import Task
from manyturn.envs.tools.env import ToolEnv
from manyturn.envs.tools.station import Journal
from manyturn.envs.tools.toolbox import UserTools
from manyturn.envs.toolset import Toolset

FIXED_SEED = "env_seed"
"""The key in a task's `meta` of a seed that draws its instance, the same in every repeat."""


def make_env(
    protocol: Part[Env],
    task: Task,
    seed: int,
    scorer: Scorer,
    *,
    user: Model | None = None,
    tools: Toolset | None = None,
    journal: Journal | None = None,
) -> Env:
    """The protocol, inside the task's own tools and any that `tools` adds.

    Without a `journal`, every call is run, even to tools that are not replayable.
    """
    instance = task.meta.get(FIXED_SEED, seed) if task.protocol else seed
    desk = None
    if tools is not None or task.tools is not None:
        desk = (tools or Toolset()).desk(task, instance, seed, journal)

    def inner(scorer: Scorer, user_tools: UserTools | None) -> Env:
        given = {"task": task, "seed": instance, "user": user, "user_tools": user_tools}
        return protocol.build(scorer=scorer, desk=desk, **given)

    return inner(scorer, None) if desk is None else ToolEnv(inner, scorer, desk)
