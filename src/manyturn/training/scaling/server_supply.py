"""Samples from a server, which works on the next steps while this one is learnt from."""

import asyncio
import sys
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from manyturn.core.hashing import digest
from manyturn.runs.named_models import NamedModel
from manyturn.training.recipe import Server
from manyturn.training.samples import Figures, Sample
from manyturn.training.scaling.server import Vllm
from manyturn.training.scaling.server_adapters import Adapters
from manyturn.training.scaling.server_model import ServerModel
from manyturn.training.scaling.team import Team

if TYPE_CHECKING:
    from manyturn.training.model.policy import Policy
    from manyturn.training.playing.rollouts import Rollouts

_Batch: TypeAlias = tuple[list[Sample], int]
"""A step's samples, and how many steps old their weights are when that step's turn comes."""


class ServerSupply:
    """The leader samples one step after another, each from the newest adapter as it begins.

    Step n + staleness is queued only once the weights that step n starts from are published.
    """

    def __init__(
        self,
        settings: Server,
        steps: int,
        policy: "Policy",
        rollouts: "Rollouts",
        team: Team,
        folder: Path,
    ) -> None:
        self._max_staleness, self._steps = settings.staleness, steps
        self._policy, self._rollouts, self._team = policy, rollouts, team
        self._server = Vllm(settings)
        self._adapters = Adapters(self._server, policy, folder)
        self._queued: dict[int, asyncio.Task[_Batch]] = {}
        self._one_at_a_time = asyncio.Lock()
        self._stage = self._staleness = 0

    async def samples(self, step: int, stage: int) -> list[Sample]:
        own = [await self._batch(step, stage)] if self._team.leads else []
        [(samples, self._staleness)] = self._team.gather(own)
        return samples

    def figures(self) -> Figures:
        return {"staleness": self._staleness}

    async def close(self) -> None:
        try:
            await self._drop_queued()
            if self._team.leads:
                await self._adapters.close()
        finally:
            await self._server.aclose()

    async def _batch(self, step: int, stage: int) -> _Batch:
        if stage != self._stage:  # What is queued has the tasks of the stage before.
            await self._drop_queued()
            self._stage = stage
        wanted = range(step, min(step + self._max_staleness, self._steps) + 1)
        if fresh := [each for each in wanted if each not in self._queued]:
            await self._adapters.publish(step - 1)
        for each in fresh:
            self._queued[each] = asyncio.create_task(self._collect(each, stage))
        return await self._queued.pop(step)

    async def _collect(self, step: int, stage: int) -> _Batch:
        name, config = f"step {step}", self._policy.model.config.get_text_config()
        window = getattr(config, "max_position_embeddings", 0) or sys.maxsize
        async with self._one_at_a_time:
            with self._adapters.newest() as adapter:
                model = ServerModel(self._server, adapter.name, name, self._policy.chat, window)
                # Steps may share weights, but not stored calls, which carry the step's name.
                named = NamedModel(name, model, digest("server", name, adapter.version))
                samples = await self._rollouts.collect(step, stage, named, Team())
        return samples, step - 1 - adapter.steps_done

    async def _drop_queued(self) -> None:
        tasks, self._queued = list(self._queued.values()), {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
