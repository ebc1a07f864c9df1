"""A `Dialogue` whose script asks a model what the user says."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec.structs import replace

from manyturn.core.episodes import Ending, Score, Step
from manyturn.core.errors import InputError
from manyturn.core.interfaces import Model, Scorer
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps, with_metrics
from manyturn.envs.users.asking import Asker
from manyturn.envs.users.audit import SimulatorError

OUT_OF_TURNS = Ending("truncated", "max_turns")
USER_STOPPED = Ending("terminated", "user_stopped")


class _Player(Protocol):
    asker: Asker

    def metrics(self) -> dict[str, float]: ...


class Simulated(Dialogue):
    """Puts the player's calls and audit on every step, so that any ending keeps them."""

    def __init__(
        self,
        task: Task,
        scorer: Scorer,
        script: Callable[[Dialogue], Steps],
        player: _Player,
        *,
        turns: int,
    ) -> None:
        super().__init__(task, scorer, script, turns=turns)
        self._player = player

    async def start(self) -> Step:
        return await self._accounted(super().start())

    async def step(self, reply: Message) -> Step:
        return await self._accounted(super().step(reply))

    async def _accounted(self, coming: Awaitable[Step]) -> Step:
        try:
            step = await coming
        except SimulatorError as error:
            step = Step(ending=Ending("error", str(error)))
        score = with_metrics(step.score or Score(0.0), **self._player.metrics())
        return replace(step, score=score, calls=step.calls + self._player.asker.take_calls())


def required(user: Model | None, what: str) -> Model:
    if user is None:
        raise InputError(f"{what} needs a model to play the user. Add --user MODEL.")
    return user
