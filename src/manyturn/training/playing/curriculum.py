"""Which stage of a curriculum a step belongs to."""

from collections.abc import Sequence
from statistics import fmean

from manyturn.core.errors import InputError
from manyturn.training.recipe import Recipe, Stage
from manyturn.training.samples import Figures

RECENT_STEPS = 3
"""A stage's score is the mean of this many steps, so that one lucky step does not end it."""


def stages_of(recipe: Recipe) -> list[Stage]:
    """The curriculum with its blanks filled from the recipe, and then the recipe's own stage."""
    for number, stage in enumerate(recipe.curriculum, 1):
        if stage.steps is None and stage.score is None:
            raise InputError(
                f"Stage {number} of the curriculum would never end. Give it `steps` or `score`."
            )
    return [
        Stage(
            tasks=stage.tasks or recipe.tasks,
            protocols=stage.protocols or recipe.protocols,
            max_turns=stage.max_turns or recipe.max_turns,
            steps=stage.steps,
            score=stage.score,
        )
        for stage in (*recipe.curriculum, Stage())
    ]


def stage_after(recipe: Recipe, history: Sequence[Figures]) -> int:
    """The index of the stage that follows these steps. No stage is entered twice."""
    index, began = 0, 0
    for done in range(1, len(history) + 1):
        if index == len(recipe.curriculum):
            break
        stage = recipe.curriculum[index]
        recent = history[max(began, done - RECENT_STEPS) : done]
        if done - began == stage.steps or _mastered(stage, recent):
            index, began = index + 1, done
    return index


def _mastered(stage: Stage, recent: Sequence[Figures]) -> bool:
    scores = [figures["score"] for figures in recent if "score" in figures]
    if stage.score is None or len(scores) < RECENT_STEPS:
        return False
    return fmean(scores) >= stage.score - 1e-9
