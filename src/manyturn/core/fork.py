"""Copies of an episode under way. An `Env` is deterministic, so a copy is a replay."""

from collections.abc import Callable, Sequence

from manyturn.core.episodes import Step
from manyturn.core.errors import InputError
from manyturn.core.interfaces import Env
from manyturn.core.messages import Message


def check_replayable(env: Env, step: Step | None = None) -> None:
    """Refuse an `Env` that may act on the world: it says so, or offers tools and does not say."""
    if not getattr(env, "replayable", not (step and step.tools)):
        raise InputError(
            "This would play the environment again, and it or its tools may act on the world. "
            "If they do not, give their class the attribute `replayable = True`."
        )


async def replay(env: Env, replies: Sequence[Message], *, side_effects: bool = False) -> Env:
    """Bring a fresh `Env` to where these replies lead. The caller closes it, unless this fails."""
    try:
        if not side_effects:
            check_replayable(env)
        step = await env.start()
        for played, reply in enumerate(replies):
            if step.ending is not None:
                raise InputError(
                    f"On replay the episode ended after {played} of {len(replies)} replies, so "
                    "the environment is not deterministic. To find out why, run: manyturn check"
                )
            if not side_effects:
                check_replayable(env, step)
            step = await env.step(reply)
    except BaseException:
        await env.close()
        raise
    return env


async def fork(
    env: Env, make: Callable[[], Env], replies: Sequence[Message], *, side_effects: bool = False
) -> Env:
    """A started copy of `env`, which has had `replies`: by its own `fork()`, or else by replay."""
    if own_fork := getattr(env, "fork", None):
        child: Env = await own_fork()
        return child
    return await replay(make(), replies, side_effects=side_effects)
