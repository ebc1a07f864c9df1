"""One seed of an environment under test: its first episode, and play against that record."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from manyturn.core.calls import Options
from manyturn.core.episodes import Step
from manyturn.core.errors import ManyturnError, ModelError
from manyturn.core.fork import check_replayable
from manyturn.core.interfaces import Env, Model
from manyturn.core.messages import Message
from manyturn.core.rollout import MAX_TURNS, rollout
from manyturn.core.usercode import describe_user_error
from manyturn.envs.conformance.steps import difference, flaw, frozen

T = TypeVar("T")
MIN_REPLIES, REPLIES_A_TURN = 200, 25


class Failure(Exception):
    """A broken promise: the check that found it, and the cause with its remedy."""

    def __init__(self, check: str, problem: str) -> None:
        super().__init__(f"{check}: {problem}")
        self.check, self.problem = check, problem


@dataclass
class Trial:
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

    def __init__(self, trial: Trial, env: Env) -> None:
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
