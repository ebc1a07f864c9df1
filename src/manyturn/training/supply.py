"""Where each step's samples come from: the weights in this process, a server, or data."""

from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from manyturn.core.errors import FatalError, InputError
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Figures, Sample
from manyturn.training.scaling.team import Team

if TYPE_CHECKING:
    from manyturn.training.model.policy import Policy
    from manyturn.training.playing.rollouts import Rollouts


class Supply(Protocol):
    async def samples(self, step: int, stage: int) -> list[Sample]:
        """The whole step's samples, the same in every process. Steps are asked for in order."""

    def figures(self) -> Figures:
        """What there is to say about the samples that were given last."""

    async def close(self) -> None: ...


def make_supply(
    recipe: Recipe, policy: "Policy", rollouts: "Rollouts", team: Team, folder: Path
) -> Supply:
    if recipe.server is None:
        return _LocalSupply(policy, rollouts, team)
    from manyturn.training.scaling.server_supply import ServerSupply

    return ServerSupply(recipe.server, recipe.last_step, policy, rollouts, team, folder)


async def check_server(recipe: Recipe) -> None:
    """Raise an `InputError` if the recipe names a server that cannot be given adapters."""
    if recipe.server is None:
        return
    from manyturn.training.scaling.server import Vllm

    async with aclosing(Vllm(recipe.server)) as server:
        try:
            await server.unload("manyturn-probe")  # There is none, so nothing changes.
        except FatalError as error:
            raise InputError(str(error)) from error


@dataclass(frozen=True, slots=True)
class _LocalSupply:
    policy: "Policy"
    rollouts: "Rollouts"
    team: Team

    async def samples(self, step: int, stage: int) -> list[Sample]:
        async with self.policy.sampler(f"step {step}") as model:
            return await self.rollouts.collect(step, stage, model, self.team)

    def figures(self) -> Figures:
        return {}

    async def close(self) -> None:
        pass
