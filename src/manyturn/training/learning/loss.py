"""A recipe's loss, checked against the rest of it. What it asks for decides how a job runs."""

from collections.abc import Sequence
from typing import Any

from manyturn.core.errors import InputError
from manyturn.core.specs import spec_name
from manyturn.core.usercode import describe_user_error
from manyturn.training.learning import losses
from manyturn.training.learning.losses import LOSSES, Outcome
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Sample, by_group, trained

_WITH_GRADIENT = ("log_ratios", "logprobs", "divergences")


class Loss:
    """The function, and what a learner may assume of it."""

    def __init__(self, recipe: Recipe) -> None:
        self._part = part = LOSSES.find(recipe.loss)
        self.wants = wants = frozenset(part.wants)
        self.is_taught = bool(wants & {"teacher", "divergences"})
        """A teacher scores the policy's tokens."""
        self.is_rewarded = not (self.is_taught or recipe.is_offline)
        self.takes_pairs = wants >= {"labels", "groups"}
        """Its data is pairs. With `labels` alone, it is good and bad episodes."""
        self.needs_reference = "reference" in wants or recipe.kl > 0
        self.reads_outputs = bool(wants & {"logprobs", "divergences"})
        """It sees more than ratios, so its slopes are not known without running the model."""

        is_clip = part.factory is losses.clip
        by_token = part.factory in (losses.sft, losses.distill, losses.distill_sampled) or (
            is_clip and part.options.get("ratio", "token") == "token"
        )
        self.ignores_ties = is_clip
        """An episode whose advantages are all 0 adds nothing, whatever its ratios."""
        self.couples_groups = part.factory in (losses.dpo, losses.dmpo, losses.kto)
        """A token's gradient depends on the other tokens of its group, and on no more."""
        self.couples_outputs = self.reads_outputs and not (by_token or self.couples_groups)
        """A token's gradient may depend on any other token."""
        self.couples_ratios = "log_ratios" in wants and not by_token
        self.couples_importance = "importance" in wants and not (is_clip or by_token)
        options = part.options if part.factory is losses.kto else {}
        self.label_weights = float(options.get("good", 1)), float(options.get("bad", 1))
        """Of a good and of a bad episode."""
        self._check(recipe)

    def usable(self, samples: Sequence[Sample]) -> list[Sample]:
        """Those that have tokens to train; for refuel, whole pairs whose replies differ."""
        samples = [each for each in samples if trained(each)]
        if self._part.factory is not losses.refuel:
            return samples
        pairs = [group for group in by_group(samples).values() if len(group) == 2]
        return [each for pair in pairs if _said(pair[0]) != _said(pair[1]) for each in pair]

    def __call__(self, **given: Any) -> Outcome:
        try:
            result = self._part.build(**given)
        except Exception as error:
            raise InputError(
                f"The loss {self._part.spec} failed: {describe_user_error(error)}"
            ) from error
        loss, figures = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        source = next(name for name in _WITH_GRADIENT if name in self.wants)
        detached = given[source].requires_grad and not getattr(loss, "requires_grad", False)
        if detached or getattr(loss, "shape", None) != () or not isinstance(figures, dict):
            raise InputError(
                f"The loss {self._part.spec} must return a tensor of one number that is computed "
                f"from {source}, or that and a dict of figures. End it with .mean() or .sum()."
            )
        return loss, figures

    def _check(self, recipe: Recipe) -> None:
        spec, wants = self._part.spec, self.wants
        if wants.isdisjoint(_WITH_GRADIENT):
            raise InputError(
                f"The loss {spec} does not ask for log_ratios or logprobs, so it would train "
                f"nothing. Its parameters may be: {', '.join(LOSSES.given)}."
            )
        is_played = not wants.isdisjoint(losses.OF_PLAY)
        if recipe.is_offline and is_played:
            raise InputError(
                f"The loss {spec} learns from episodes that the policy plays, and not from data. "
                "Remove data, or start from the recipe sft, dpo, kto or self-distill."
            )
        if not recipe.is_offline and not (is_played and wants.isdisjoint(losses.OF_DATA)):
            raise InputError(f"The loss {spec} learns from data. Add: --set data=run.db")
        parts = spec_name(recipe.sampling), spec_name(recipe.credit)
        if self._part.factory is losses.refuel and parts != ("pairs", "rloo"):
            raise InputError(
                "refuel learns from the difference in reward between two replies from one state. "
                'Set sampling="pairs" and credit="rloo", or start from the recipe refuel.'
            )
        if self.is_taught and ("advantages" in wants or recipe.resample or recipe.train_helpers):
            raise InputError(
                f"With the loss {spec} a teacher scores the replies, and there are no rewards. "
                "Remove resample and train_helpers, and do not ask for advantages."
            )
        if recipe.examples.turns == "segment" and not self.takes_pairs:
            raise InputError('Only pairs have segments. Set examples.turns to "all", or use dpo.')
        if recipe.examples.side == "user" and "labels" in wants:
            raise InputError(
                f"The loss {spec} goes by the assistant's replies. For the user's side, use sft."
            )
        if recipe.teacher.model and not (self.is_taught or recipe.teacher.plays):
            raise InputError(
                "Nothing here uses teacher.model. Start from the recipe distill or self-distill."
            )


def _said(sample: Sample) -> list[tuple[int, ...]]:
    return [tokens.ids for _, _, tokens in trained(sample)]
