"""The checks. A policy plays each seed once, and all else is held against that record."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, cast

from manyturn.core.calls import Options
from manyturn.core.episodes import Step
from manyturn.core.errors import ManyturnError, ModelError
from manyturn.core.fork import check_replayable, fork
from manyturn.core.interfaces import Env, Model
from manyturn.core.messages import Message
from manyturn.core.rollout import MAX_TURNS, rollout
from manyturn.core.usercode import describe_user_error
from manyturn.envs.conformance.arbitrary import Arbitrary
from manyturn.envs.conformance.held import held, still_held
from manyturn.envs.conformance.steps import difference, flaw, frozen

T = TypeVar("T")

CHECKS = ("steps", "ends", "seed", "fork", "resources")
TIMEOUT_S = 60.0
MIN_REPLIES, REPLIES_A_TURN = 200, 25


class Failure(Exception):
    """A broken promise: the check that found it, and the cause with its remedy."""

    def __init__(self, check: str, problem: str) -> None:
        super().__init__(f"{check}: {problem}")
        self.check, self.problem = check, problem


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
        trial = _Trial(make, seed, timeout_s, side_effects)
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


@dataclass
class _Trial:
    """One seed of an environment, and the record of its first episode."""

    make: Callable[[int], Env]
    seed: int
    timeout_s: float
    side_effects: bool
    replies: list[Message] = field(default_factory=list)
    steps: list[bytes] = field(default_factory=list)

    def new(self, seed: int | None = None) -> Env:
        try:
            env = self.make(self.seed if seed is None else seed)
        except ManyturnError:
            raise
        except Exception as error:
            raise Failure("steps", f"Making it raised {describe_user_error(error)}.") from error
        for name in ("start", "step", "close"):
            if not callable(getattr(env, name, None)):
                raise Failure("steps", f"It has no {name}(). Give it `async def {name}`.")
        if not self.side_effects:
            check_replayable(env)
        return env

    async def call(self, check: str, what: str, method: Callable[[], Awaitable[T]]) -> T:
        """Await one of the environment's methods, and blame it for what goes wrong."""
        limit = asyncio.timeout(self.timeout_s)
        try:
            async with limit:
                if not inspect.isawaitable(work := method()):
                    raise Failure(check, f"{what} is not async. Define it with `async def`.")
                return await work
        except (Failure, ManyturnError):
            raise
        except Exception as error:
            if limit.expired():
                text = f"{what} gave no answer in {self.timeout_s:g} s. Limit what it waits for."
                raise Failure("ends", text) from error
            text = f"{what} raised {describe_user_error(error)}. {_REMEDIES[check]}"
            raise Failure(check, text) from error

    async def advance(self, env: Env, reply: Message | None, check: str = "steps") -> Step:
        """Start the episode, or give it a reply."""
        what = "start()" if reply is None else f"step(), given the reply {reply.text[:60]!r},"
        method = env.start if reply is None else partial(env.step, reply)
        step = await self.call(check, what, method)
        if found := flaw(step, reply):
            raise Failure("steps", f"{what} returned a bad step: {found}")
        if not self.side_effects:
            check_replayable(env, step)
        return step

    async def follow(self, env: Env, turn: int, check: str, when: str) -> None:
        """Play one turn of the record, 0 being the start, and expect the recorded step."""
        step = frozen(await self.advance(env, self.replies[turn - 1] if turn else None, check))
        if step != self.steps[turn]:
            where = f"turn {turn}" if turn else "the start"
            differs = difference(self.steps[turn], step)
            raise Failure(check, f"{when}, at {where} {differs}. {_REMEDIES[check]}")

    async def stray(self, env: Env, check: str) -> None:
        """Play on with other replies than the record's."""
        for reply in (Message("assistant", "1"), *self.replies[::-1]):
            if (await self.advance(env, reply, check)).ending:
                break

    @contextlib.asynccontextmanager
    async def closing(self, env: Env) -> AsyncIterator[Env]:
        try:
            yield env
        except BaseException:
            with contextlib.suppress(Failure):
                await self.call("resources", "close()", env.close)
            raise
        await self.call("resources", "close()", env.close)

    async def record(self, policy: Model) -> None:
        async with self.closing(self.new()) as env:
            watched = _Watched(self, env)
            episode = await rollout(policy, watched, Options(seed=self.seed))
            if watched.failure:
                raise watched.failure
            if episode.status == "error":
                raise ModelError(
                    f"The check needs a whole episode, and got: {episode.ending.reason}"
                )
            if list(map(frozen, watched.steps)) != self.steps:
                raise Failure("steps", "A step changed after it was returned. Copy its state.")


_REMEDIES = {
    "steps": "It must take any reply, answering one that it cannot use with a message.",
    "seed": "Draw from random.Random(seed), never from the clock or the random module, "
    "and keep all that changes on the instance.",
    "fork": "A fork must copy all that changes, the random generator too, and share none of it.",
    "resources": "close() must work at any point: set what it frees to None in __init__.",
}


class _Watched:
    """Lets the real `rollout` play an environment, and notes all that passes."""

    def __init__(self, trial: _Trial, env: Env) -> None:
        self._trial, self._env = trial, env
        turns = getattr(env, "turns", 1)
        expected = REPLIES_A_TURN * turns if isinstance(turns, int) else 0
        self._most_replies = min(MAX_TURNS, max(MIN_REPLIES, expected))
        self.steps: list[Step] = []
        self.failure: Exception | None = None

    async def start(self) -> Step:
        return await self._advance(None)

    async def step(self, reply: Message) -> Step:
        self._trial.replies.append(reply)
        return await self._advance(reply)

    async def close(self) -> None:
        """The trial closes the environment."""

    async def _advance(self, reply: Message | None) -> Step:
        try:
            step = await self._trial.advance(self._env, reply)
            if step.ending is None and len(self.steps) >= self._most_replies:
                raise Failure(
                    "ends",
                    f"It went on after {len(self.steps):,} replies. Count every reply, valid or "
                    'not, and at a limit give Ending("truncated", "max_turns"). If episodes are '
                    "meant to be this long, say how long in its attribute `turns`.",
                )
        except Exception as failure:  # `rollout` would keep only its text.
            self.failure = failure
            raise
        self.steps.append(step)
        self._trial.steps.append(frozen(step))
        return step


async def _same_seed(trial: _Trial) -> None:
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


async def _forks(trial: _Trial) -> None:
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


async def _frees(trial: _Trial) -> None:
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


async def _left_by(trial: _Trial, scene: Callable[[Env], Awaitable[None]] | None) -> list[str]:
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
