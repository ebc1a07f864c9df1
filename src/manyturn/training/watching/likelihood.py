"""What training did where no tasks can tell: how likely it made held-out examples.

The result is a run like any other, in which each example is an episode without its text.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean

from manyturn.analysis.contrasts import AFTER, BEFORE
from manyturn.analysis.held_out import LIKELIHOOD, PREFERENCE
from manyturn.core.episodes import Arm, Ending, Episode, Score
from manyturn.core.errors import FatalError, InputError
from manyturn.core.hashing import digest
from manyturn.core.tasks import Task
from manyturn.runs.store import Origin, open_store
from manyturn.runs.training_folder import RESULT
from manyturn.training.learning.losses import TIE
from manyturn.training.model.policy import Policy
from manyturn.training.offline.dataset import Dataset
from manyturn.training.offline.examples import Example
from manyturn.training.offline.reference import logprobs, read_reference, rows_of
from manyturn.training.samples import Figures
from manyturn.training.scaling.team import Team
from manyturn.training.watching.display import Ticker


class HeldOutExamples:
    """Only the leading process measures."""

    def __init__(self, data: Dataset, policy: Policy, folder: Path, *, visible: bool) -> None:
        if not data.held_out:
            raise InputError(
                "No held-out task gave a reply of the teacher to measure the model by. Raise "
                "max_tokens, add tasks, or name some with answers in held_out.tasks."
            )
        self._examples, self._policy, self._folder = data.held_out, policy, folder
        size = data.recipe.examples.per_step
        self._batches = [data.held_out[at : at + size] for at in range(0, len(data.held_out), size)]
        self._measure = PREFERENCE if data.held_out[0].sides[0].label else LIKELIHOOD
        self._visible = visible

    async def before(self) -> None:
        """The policy must not have moved."""
        text = f"The starting model has scored {{:,}} of {len(self._batches):,} held-out batches."
        tick = Ticker(text, visible=self._visible)
        await read_reference(self._batches, self._policy, self._folder, Team(), tick)

    async def along(self) -> Figures:
        return {f"held_out/{self._measure}": fmean(each.value for each in await self._scores())}

    async def after(self) -> None:
        before = [_score(each, [side.reference for side in each.sides]) for each in self._examples]
        scores = {BEFORE: before, AFTER: await self._scores()}
        episodes = [each for name in scores for each in self._episodes(name, scores[name])]
        with open_store(self._folder / RESULT) as store:
            store.replace_from(BEFORE, episodes)

    async def _scores(self) -> list[Score]:
        scores = []
        for batch in self._batches:
            rows = rows_of([side for example in batch for side in example.sides])
            values = iter(await logprobs(self._policy, rows))
            for example in batch:
                own = [list(islice(values, len(side.reference))) for side in example.sides]
                scores.append(_score(example, own))
        return scores

    def _episodes(self, name: str, scores: Sequence[Score]) -> list[tuple[Origin, Episode]]:
        arm, repeats, episodes = Arm(name, name, self._measure), Counter[str](), []
        for example, score in zip(self._examples, scores, strict=True):
            task = Task(example.task_id, cluster=example.cluster)
            episode = Episode((), (), Ending(), score, task=task, arm=arm, repeat=repeats[task.id])
            episodes.append((Origin("data", digest(task)), episode))
            repeats[task.id] += 1
        return episodes


def _score(example: Example, own: Sequence[Sequence[float]]) -> Score:
    """A reply's typical probability a token, or whether the model has moved the right way."""
    margin = total = weight = 0.0
    for side, values in zip(example.sides, own, strict=True):
        for share, now, before in zip(side.token_weights(), values, side.reference, strict=True):
            margin += side.label * share * (now - before)
            total, weight = total + share * now, weight + share
    if not math.isfinite(total):
        raise FatalError(
            "The model's log-probabilities are not numbers. Lower optimiser.learning_rate, and "
            "train in another folder."
        )
    if example.sides[0].label:
        return Score(0.5 if abs(margin) <= TIE else float(margin > 0), metrics={"margin": margin})
    return Score(math.exp(min(0.0, total / weight)), metrics={"loss": -total / weight})
