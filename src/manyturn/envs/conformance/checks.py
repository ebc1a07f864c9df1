"""The checks. A policy plays each seed once, and all else is held against that record."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, cast

from manyturn.core.fork import fork
from manyturn.core.interfaces import Env, Model
from manyturn.core.messages import Message
from manyturn.envs.conformance.arbitrary import Arbitrary
from manyturn.envs.conformance.held import held, still_held
from manyturn.envs.conformance.trial import Failure, Trial

CHECKS = ("steps", "ends", "seed", "fork", "resources")
TIMEOUT_S = 60.0


async def find_failures(
    make: Callable[[int], Env],
    policy: Model | None = None,
    *,
    seeds: Iterable[int] = range(3),
    timeout_s: float = TIMEOUT_S,
    side_effects: bool = False,
) -> list[Failure]:
    """The first failure of each check. Nothing else may run meanwhile, or it looks like a leak."""
    failures: dict[str, Failure] = {}
    for seed in seeds:
        trial = Trial(make, seed, timeout_s, side_effects)
        try:
            await trial.record(policy or Arbitrary())
        except Failure as failure:
            return list(({failure.check: failure} | failures).values())
        for name, check in (("seed", _same_seed), ("fork", _forks), ("resources", _frees)):
            if name not in failures and not (name == "fork" and "seed" in failures):
                try:
                    await check(trial)
                except Failure as failure:
                    failures.setdefault(failure.check, failure)
    return list(failures.values())


async def _same_seed(trial: Trial) -> None:
    turns = range(len(trial.steps))
    async with trial.closing(trial.new()) as env:
        for turn in turns:
            await trial.follow(env, turn, "seed", "Played again with the same seed and replies")
    async with contextlib.AsyncExitStack() as stack:
        *twins, other = [
            await stack.enter_async_context(trial.closing(trial.new(seed)))
            for seed in (trial.seed, trial.seed, trial.seed + 1)
        ]
        going = True
        for turn, reply in zip(turns, [None, *trial.replies], strict=True):
            for twin in twins:
                await trial.follow(twin, turn, "seed", "Played in turns with other episodes")
            going = going and not (await trial.advance(other, reply)).ending


async def _forks(trial: Trial) -> None:
    async with trial.closing(trial.new()) as parent:
        forks_at = {0, len(trial.replies) // 2} if trial.replies else set()
        for turn in range(len(trial.steps)):
            await trial.follow(parent, turn, "fork", "After a fork of it was played and closed")
            if turn in forks_at:
                past = trial.replies[:turn]
                branch = partial(fork, parent, trial.new, past, side_effects=trial.side_effects)
                async with trial.closing(await trial.call("fork", "fork()", branch)) as child:
                    await trial.stray(child, "fork")
                async with trial.closing(await trial.call("fork", "fork()", branch)) as child:
                    for later in range(turn + 1, len(trial.steps)):
                        await trial.follow(child, later, "fork", f"In a fork made at turn {turn}")


async def _frees(trial: Trial) -> None:
    async def play(env: Env, replies: Sequence[Message]) -> None:
        for reply in (None, *replies):
            await trial.advance(env, reply)

    async def fail(env: Env) -> None:
        await play(env, half)
        with contextlib.suppress(Exception):
            await trial.call("steps", "step()", partial(env.step, cast(Message, _Unreadable())))

    async def interrupt(env: Env) -> None:
        starting = asyncio.ensure_future(env.start())
        await asyncio.sleep(0)
        starting.cancel()
        await asyncio.gather(starting, return_exceptions=True)

    half = trial.replies[: len(trial.replies) // 2]
    scenes: dict[str, Callable[[Env], Awaitable[None]] | None] = {
        "Made but never started, it": None,
        "Closed without a start, it": lambda env: asyncio.sleep(0),
        "Closed after a whole episode, it": partial(play, replies=trial.replies),
        "Closed after the model failed midway, it": partial(play, replies=half),
        "Closed after its step() failed, it": fail,
        "Closed after its start() was cancelled, it": interrupt,
    }
    for when, scene in scenes.items():
        # What is kept only the first time is a pool or a cache, and not a leak.
        if await _left_by(trial, scene) and (left := await _left_by(trial, scene)):
            remedy = (
                "Acquire in start(), not in __init__" if scene is None else "Free that in close()"
            )
            raise Failure("resources", f"{when} still held {', '.join(left[:4])}. {remedy}.")


async def _left_by(trial: Trial, scene: Callable[[Env], Awaitable[None]] | None) -> list[str]:
    before, env = held(), trial.new()
    async with trial.closing(env):
        if scene is None:
            return await still_held(before)
        # A step may differ on replay, which is the finding of another check.
        with contextlib.suppress(Failure):
            await scene(env)
    return await still_held(before)  # `env` is still alive, so no finaliser hides a leak.


class _Unreadable:
    """A reply that makes whatever looks at it fail."""

    def __getattr__(self, name: str) -> Any:
        raise RuntimeError("a failure that the check brought about")
