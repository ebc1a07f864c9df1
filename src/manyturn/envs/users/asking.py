"""The calls that one episode makes to the model that plays its user."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec.structs import replace

from manyturn.core.calls import Call, Options, Reply
from manyturn.core.hashing import derive_seed
from manyturn.core.interfaces import Model
from manyturn.core.messages import Json, Message
from manyturn.envs.users.cues import spoken
from manyturn.scorers.judging.grading import THINKING_TOKENS

MESSAGE_TOKENS = 200
VERDICT_TOKENS = 32
NUDGES = ("", "\nWrite nothing else.", "\nBe as brief as you can.")
"""Added in turn to a question for `as_judge`, until its verdict can be read."""


class Asker:
    """Gives each call a seed of its own, and keeps the calls for the next step."""

    def __init__(self, model: Model, seed: int) -> None:
        self._model, self._seed = model, seed
        self._session: dict[Any, Any] = {}
        self._calls: list[Call] = []
        self._count = 0
        self._thinks = False

    async def as_user(
        self, messages: Sequence[Message], tools: tuple[dict[str, Json], ...] = ()
    ) -> Reply:
        options = Options(temperature=1.0, max_tokens=MESSAGE_TOKENS, tools=tools)
        return await self._ask(messages, replace(options, session=self._session), "user")

    async def as_judge(self, prompt: str) -> str:
        options = Options(temperature=0.0, max_tokens=VERDICT_TOKENS, session={})
        return spoken((await self._ask([Message("user", prompt)], options, "judge")).message)

    def take_calls(self) -> tuple[Call, ...]:
        """The calls made since this was last asked."""
        calls, self._calls = tuple(self._calls), []
        return calls

    async def _ask(
        self, messages: Sequence[Message], options: Options, purpose: Literal["user", "judge"]
    ) -> Reply:
        self._count += 1
        options = replace(
            options,
            purpose=purpose,
            seed=derive_seed(self._seed, self._count, purpose),
            max_tokens=THINKING_TOKENS if self._thinks else options.max_tokens,
        )
        reply = await self._model.reply(tuple(messages), options)
        self._calls += reply.calls
        # Low caps keep a weak model from rambling, but a reasoning model needs room to think.
        thought = reply.message.reasoning or not spoken(reply.message)
        if reply.truncated and thought and not self._thinks:
            self._thinks = True
            return await self._ask(messages, options, purpose)
        return reply
