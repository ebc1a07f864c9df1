"""Hashes of what a recipe names but does not hold, which show an edit when a job resumes."""

from manyturn.core.hashing import digest
from manyturn.credit.library import ESTIMATORS
from manyturn.training.learning.losses import LOSSES
from manyturn.training.playing.cast import Cast
from manyturn.training.playing.filters import FILTERS
from manyturn.training.playing.sampling import SAMPLERS
from manyturn.training.recipe import Recipe
from manyturn.training.rewards import Rewards


def revisions(recipe: Recipe, cast: Cast | None, rewards: Rewards | None) -> dict[str, str]:
    """By the words that name each to the user."""
    stages, plans = (cast.stages, cast.plans) if cast else ((), ())
    arms = [each.arm.id for plan in plans for each in plan.arms]
    parts = {
        "sampler": [SAMPLERS.find(recipe.sampling)],
        "reward": rewards.parts if rewards else [],
        "filter": [FILTERS.find(spec) for spec in recipe.filters],
        "credit rule": [ESTIMATORS.find(recipe.credit)],
        "loss": [LOSSES.find(recipe.loss)],
    }
    return {
        "the tasks or their scorer": digest([list(each.by_version) for each in stages]),
        "a protocol, the context, the user or the tools": digest(arms),
    } | {
        f"the {kind} {part.spec}": digest(part.revision, part.options.get("rubric"))
        for kind, found in parts.items()
        for part in found
    }
