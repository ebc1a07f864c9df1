"""All that one optimiser step minimises, as a function of the model's outputs."""

import torch
from torch import Tensor

from manyturn.training.learning.batch import Batch, renumbered
from manyturn.training.learning.loss import Loss
from manyturn.training.learning.losses import Outcome, k3
from manyturn.training.learning.passes import (
    COLUMNS,
    DIVERGENCE,
    ENTROPY,
    LOGPROB,
    PLAIN,
    VALUE,
    Passes,
)
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Figures
from manyturn.training.scaling.team import Team


class Objective:
    """The loss, the KL penalty, the entropy bonus and the critic's error, on one minibatch.

    Until the weights have `moved`, the old policy is the present one. Every ratio is then 1, which
    is known without running the model. Afterwards the batch must have the column `old`, if
    the loss asks for ratios.
    """

    def __init__(
        self,
        recipe: Recipe,
        loss: Loss,
        batch: Batch,
        critics: Batch,
        *,
        moved: bool,
        drift: float = 0.0,
    ) -> None:
        self._recipe, self._loss, self._drift = recipe, loss, drift
        self._moved = moved and "log_ratios" in loss.wants
        self._batch, self._critics = batch, critics
        spans = ("turns", "episodes", "groups")
        self._labels = {name: renumbered(batch.columns[name]) for name in spans}

    def backward(self, passes: Passes) -> tuple[bool, Figures]:
        """Add this process's part of the gradient. Gives whether there is one, and figures."""
        known, whole = self._known(passes), self._batch + self._critics
        wanted = self._rows_with_gradient(known, passes.team) + [True] * len(self._critics.rows)
        computed = whole.targets_in(wanted)
        if any(wanted):
            outputs = passes.backward(
                *(whole, wanted, known, lambda each: self._total(each)[0]),
                by_group=self._loss.couples_groups,
            )
            known = known.index_put((computed,), outputs[computed])
        figures = {name: float(value) for name, value in self._total(known)[1].items()}
        if "log_ratios" in self._loss.wants and not self._moved:
            own = computed[computed < len(self._batch)]
            gaps = known[own, PLAIN] - self._batch.columns["sampler"][own]
            figures["sampler_gap"] = float(gaps.abs().nanmean())
        return any(wanted), figures

    def _known(self, passes: Passes) -> Tensor:
        """Outputs that are right wherever one token's gradient depends on another's."""
        batch, loss = self._batch, self._loss
        size = len(batch) + len(self._critics)
        known = torch.zeros(size, len(COLUMNS), device=batch.row_of.device)
        couples_importance = loss.couples_importance and self._recipe.server is not None
        if loss.couples_outputs or (loss.couples_ratios if self._moved else couples_importance):
            known[: len(batch)] = passes.read(batch, rows_with_ratios(batch, loss))
        elif self._moved:
            known[: len(batch), LOGPROB] = batch.columns["old"]
        return known

    def _rows_with_gradient(self, known: Tensor, team: Team) -> list[bool]:
        """A row on which the loss has no slope stays in its denominator, but is not computed."""
        if self._recipe.kl or self._recipe.entropy or self._loss.reads_outputs:
            return [True] * len(self._batch.rows)
        outputs = known[: len(self._batch)].clone().requires_grad_()
        (slopes,) = torch.autograd.grad(self._policy_loss(outputs)[0], outputs)
        sloped = (slopes[:, LOGPROB] != 0).float()
        team.sum([sloped])  # All must agree, even where a ratio is within rounding of its bound.
        return self._batch.rows_with(sloped > 0)

    def _total(self, outputs: Tensor) -> Outcome:
        recipe, own = self._recipe, outputs[: len(self._batch)]
        total, figures = self._policy_loss(own)
        figures = dict(figures)
        if recipe.kl:
            reference = self._batch.columns["reference"]
            figures["kl"] = k3(own[:, LOGPROB], reference, recipe.kl_gradient).mean()
            total = total + recipe.kl * figures["kl"]
        if recipe.entropy:
            total = total - recipe.entropy * own[:, ENTROPY].mean()
        figures["loss"] = total
        if len(self._critics):
            errors = outputs[len(own) :, VALUE] - self._critics.columns["targets"]
            figures["value_loss"] = errors.square().mean() / 2
            total = total + figures["value_loss"]
        return total, figures

    def _policy_loss(self, outputs: Tensor) -> Outcome:
        columns, server, logprobs = self._batch.columns, self._recipe.server, outputs[:, LOGPROB]
        old = columns["old"] if self._moved else logprobs.detach()
        importance = torch.ones_like(old)
        if server:
            importance = (old - columns["sampler"]).exp().clamp(max=server.max_importance)
        return self._loss(
            log_ratios=logprobs - old,
            logprobs=logprobs,
            divergences=outputs[:, DIVERGENCE],
            drift=self._drift,
            importance=importance.nan_to_num(1.0),
            max_tokens=self._recipe.max_tokens,
            **columns | self._labels,
        )


def rows_with_ratios(batch: Batch, loss: Loss) -> list[bool]:
    """Whether each row's ratios can change the loss."""
    if not loss.ignores_ties:
        return [True] * len(batch.rows)
    episodes = batch.columns["episodes"]
    return batch.rows_with(torch.isin(episodes, episodes[batch.columns["advantages"] != 0]))
