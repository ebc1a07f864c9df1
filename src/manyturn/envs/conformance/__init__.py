"""Checks that an `Env` keeps the promises that runs, forks and training rest on."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from manyturn.core.errors import InputError
from manyturn.core.interfaces import Env, Model
from manyturn.core.tasks import Task
from manyturn.envs.conformance.checks import CHECKS, TIMEOUT_S, find_failures
from manyturn.envs.conformance.trial import Failure
from manyturn.models import close_model, load_model
from manyturn.models.app import App

__all__ = ["CHECKS", "Failure", "check_env", "find_failures"]


def check_env(
    make_env: Callable[..., Env],
    *,
    model: Model | Callable[..., Any] | str | None = None,
    seeds: int = 3,
    timeout_s: float = TIMEOUT_S,
    side_effects: bool = False,
) -> None:
    """Raise `AssertionError`, with each cause and its remedy, unless the `Env` conforms.

    `make_env` is an `Env` class, or a function from a seed to an `Env`. `model` is a `Model`, its
    spec, or a function from OpenAI-style messages to a reply; without one the replies are
    arbitrary. `timeout_s` limits each call of the `Env`. Episodes are played many times over,
    which tools that are not replayable allow only with `side_effects`.
    """
    __tracebackhide__ = True
    if not callable(make_env):
        raise InputError(
            "check_env makes many episodes. Give it the class, or a function of a seed."
        )
    if seeds < 1:
        raise InputError(f"seeds cannot be {seeds}. Give 1 or more.")

    async def work() -> list[Failure]:
        player = _as_model(model)
        try:
            return await find_failures(
                _from_seed(make_env),
                player,
                seeds=range(seeds),
                timeout_s=timeout_s,
                side_effects=side_effects,
            )
        finally:
            if player and isinstance(model, str):
                await close_model(player)

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        in_loop = False
    else:
        in_loop = True
    with ThreadPoolExecutor(1) as pool:  # It starts a thread only if it is used.
        run = contextvars.copy_context().run
        failures = (
            pool.submit(run, asyncio.run, work()).result() if in_loop else asyncio.run(work())
        )
    if failures:
        raise AssertionError("\n".join(map(str, failures)))


def _as_model(policy: Any) -> Model | None:
    if isinstance(policy, str):
        return load_model(policy)
    if policy is None or (hasattr(policy, "reply") and not inspect.isclass(policy)):
        model: Model | None = policy
        return model
    return App(policy, name="policy", identity="")


def _from_seed(make_env: Callable[..., Env]) -> Callable[[int], Env]:
    """A class is given what it asks for by name, as in a run."""
    if not isinstance(make_env, type):
        return make_env
    wanted = inspect.signature(make_env).parameters

    def make(seed: int) -> Env:
        given = {"seed": seed, "task": Task(f"check-{seed}"), "user": None, "user_tools": None}
        env: Env = make_env(**{name: value for name, value in given.items() if name in wanted})
        return env

    return make
