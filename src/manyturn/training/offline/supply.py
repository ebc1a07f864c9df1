"""A job's data, from its file to the samples of each step."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from manyturn.runs.taskset import TaskSet
from manyturn.training.learning.loss import Loss
from manyturn.training.model.policy import Policy
from manyturn.training.model.start import load_chat, window_of
from manyturn.training.offline.dataset import Dataset, load_dataset
from manyturn.training.offline.reading import Reader
from manyturn.training.offline.reference import read_reference
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Figures, Sample
from manyturn.training.scaling.team import Team
from manyturn.training.watching.display import Ticker


async def read_data(
    recipe: Recipe, loss: Loss, policy: Policy, path: Path, tasks: TaskSet | None, *, visible: bool
) -> Dataset:
    """Read and tokenise. It loads no weights. `tasks` are those held out."""
    if loss.is_taught:  # These only measure the policy, which sees the conversation as it is.
        recipe = replace(recipe, examples=replace(recipe.examples, history="transcript"))
    ticker = Ticker("Read {:,} examples.", visible=visible)

    def tick(count: int) -> None:
        policy.check_interrupt()
        ticker(count)

    def read() -> Dataset:
        reader = Reader(recipe, loss, load_chat(policy.source), window_of(policy.source))
        dataset = load_dataset(recipe, reader, path, tasks, tick)
        if "drift" in loss.wants:
            dataset.mismatch()
        return dataset

    return await policy.run(read)


@dataclass(slots=True)
class DataSupply:
    """Every process takes the same batch, and the learner deals it out."""

    dataset: Dataset
    _step: int = 0

    async def refer(self, policy: Policy, folder: Path, team: Team, *, visible: bool) -> None:
        """Read the reference of all that will be trained on. The policy must not have moved."""
        data = self.dataset
        batches = list(map(data.batch, range(1, min(data.steps, data.steps_per_epoch) + 1)))
        text = f"The starting model has scored {{:,}} of {len(batches):,} batches."
        await read_reference(batches, policy, folder, team, Ticker(text, visible=visible))

    async def samples(self, step: int, stage: int) -> list[Sample]:
        self._step = step
        batch = self.dataset.batch(step)
        return [each for group, example in enumerate(batch) for each in example.samples(group)]

    def figures(self) -> Figures:
        epoch = self._step / self.dataset.steps_per_epoch
        return {"examples": len(self.dataset.batch(self._step)), "epoch": epoch}

    async def close(self) -> None:
        pass
