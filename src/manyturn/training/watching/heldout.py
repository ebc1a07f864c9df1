"""What training did, measured on tasks that it never saw, in runs like those of `eval`."""

import logging
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from manyturn.analysis.arms import ArmResult
from manyturn.analysis.contrasts import AFTER, BEFORE
from manyturn.analysis.phrases import counted
from manyturn.core.interfaces import Model
from manyturn.core.registry import Part
from manyturn.models import close_model, version_of
from manyturn.runs.budget import Budget
from manyturn.runs.named_models import NamedModel
from manyturn.runs.plan import Plan, make_plan
from manyturn.runs.progress import Progress
from manyturn.runs.reader import read_arms
from manyturn.runs.runner import run_plan
from manyturn.runs.settings import sampling
from manyturn.runs.store import open_store
from manyturn.runs.training_folder import ALONG_THE_WAY, RESULT
from manyturn.training.model.start import model_part
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Figures

if TYPE_CHECKING:
    from manyturn.training.model.folder import Folder
    from manyturn.training.playing.cast import Cast

log = logging.getLogger("manyturn")


class HeldOutRuns:
    """Every model gets the same tasks and seeds. Episodes that are stored are not played again."""

    def __init__(
        self, recipe: Recipe, cast: "Cast", folder: "Folder", dtype: str, *, visible: bool
    ) -> None:
        # Left to `auto`, each would take the dtype of its files, and trained weights are float32.
        start = model_part(recipe.model)
        self._start = replace(start, options={**start.options, "dtype": dtype})
        self._recipe, self._cast, self._folder, self._visible = recipe, cast, folder, visible
        self._warned: set[str] = set()

    async def before(self) -> None:
        """Measure the starting model."""
        await self._measure(BEFORE, self._start)

    async def after(self) -> Path:
        """Measure the model as it was saved, and return the run that holds both."""
        # With the options of the starting model, or the device or dtype would differ too.
        saved = replace(self._start, target=(str(self._folder.path),))
        await self._measure(AFTER, saved)
        return self._folder.path / RESULT

    async def along(self, model: NamedModel) -> Figures:
        """The scores of the weights in training, by protocol."""
        plan, path = self._plan(model), self._folder.path / ALONG_THE_WAY
        await self._play(plan, path, visible=False)
        played = {each.arm.id for each in plan.arms}
        return {
            f"held_out/{record.arm.protocol}": estimate.value
            for record in read_arms(path)
            if record.arm.id in played and (estimate := ArmResult(record).estimate)
        }

    async def _measure(self, name: str, part: Part[Model]) -> None:
        model = part.build()
        try:
            plan = self._plan(NamedModel(name, model, version_of(model)))
            if self._visible:
                tasks = counted(len(plan.tasks.by_version), "held-out task")
                print(f"Measuring the model {name} training, on {tasks}.", file=sys.stderr)
            await self._play(plan, self._folder.path / RESULT, visible=self._visible)
        finally:
            await close_model(model)

    def _plan(self, model: NamedModel) -> Plan:
        recipe, cast = self._recipe, self._cast
        options = sampling(recipe.held_out.temperature, recipe.max_tokens, recipe.seed)
        log.addFilter(self._is_news)  # Each plan has the faults of the first.
        try:
            return make_plan(
                *(cast.held_out, [model], cast.held_out_protocols, [recipe.context], options),
                *(recipe.held_out.repeats, cast.resources),
                user=cast.user,
                tools=cast.tools,
            )
        finally:
            log.removeFilter(self._is_news)

    def _is_news(self, record: logging.LogRecord) -> bool:
        known = record.getMessage() in self._warned
        self._warned.add(record.getMessage())
        return not known

    async def _play(self, plan: Plan, path: Path, *, visible: bool) -> None:
        with open_store(path) as store:
            await run_plan(
                plan,
                store,
                concurrency=self._recipe.concurrency,
                budget=Budget(None),
                progress=Progress(visible=visible),
            )
