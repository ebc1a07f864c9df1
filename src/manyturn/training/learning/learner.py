"""From samples to new weights."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from manyturn.core.errors import InputError
from manyturn.training.learning.batch import Batch, minibatches, policy_batch, teacher_rows
from manyturn.training.learning.crediting import Credit
from manyturn.training.learning.critic import Critic
from manyturn.training.learning.loss import Loss
from manyturn.training.learning.objective import Objective, rows_with_ratios
from manyturn.training.learning.passes import LOGPROB, Passes
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Figures, PerTurn, Sample, sampled
from manyturn.training.scaling.team import Team

if TYPE_CHECKING:
    from manyturn.training.model.policy import Policy

log = logging.getLogger("manyturn")

_LARGE_GAP = 0.1  # Nats a token; rounding in 16 bits stays well below it.


class Learner:
    """The optimiser of a loaded policy. Every process calls it with the same samples."""

    def __init__(self, recipe: Recipe, policy: "Policy", team: Team, *, with_critic: bool) -> None:
        self._recipe, self._policy, self._team, self._loss = recipe, policy, team, Loss(recipe)
        self._critic = Critic(recipe, policy) if with_critic else None
        self._passes = Passes(recipe, policy, team, self._critic.head if self._critic else None)
        self._weights = {"policy": policy.parameters()}
        if self._critic:
            self._weights["critic"] = dict(self._critic.head.named_parameters())
        self._optimiser = torch.optim.AdamW(
            [{"params": list(each.values())} for each in self._weights.values()],
            betas=(0.9, 0.99),
            weight_decay=recipe.optimiser.weight_decay,
            fused=torch.device(policy.device).type in ("cpu", "cuda"),
        )
        # A stale sampler is expected to differ.
        self._watches_gap = team.leads and not (recipe.server and recipe.server.staleness)

    def values(self, samples: Sequence[Sample], credit: Credit) -> list[PerTurn] | None:
        """The critic's values for each sample, if there is a critic."""
        return self._critic.values(samples, credit, self._passes) if self._critic else None

    def update(self, samples: Sequence[Sample], step: int) -> Figures:
        """Take this batch's optimiser steps. Each figure is its mean over them."""
        usable, device = self._loss.usable(samples), self._policy.device
        batch = self._with_teacher(policy_batch(usable, device), usable)
        critics = self._critic.batch(usable) if self._critic else Batch.of((), device)
        figures = {"trained_tokens": len(batch), "learning_rate": self._set_rates(step)}
        figures |= self._count_empty(samples, step)
        plan = minibatches(self._recipe, step, batch.groups)
        if len(plan) > 1 and "log_ratios" in self._loss.wants:
            read = self._passes.read(batch, rows_with_ratios(batch, self._loss))
            batch.columns["old"] = read[:, LOGPROB]
        if plan and self._loss.needs_reference and "reference" not in batch.columns:
            with self._policy.reference() as packer:
                batch.columns["reference"] = self._passes.read(batch, packer=packer)[:, LOGPROB]
        mismatched = policy_batch([each.mismatched for each in usable if each.mismatched], device)
        found: dict[str, list[float]] = {}
        moved = False
        for groups in plan:
            parts = batch.only(groups), critics.only(groups)
            drift = self._drift(mismatched.only(groups))
            objective = Objective(self._recipe, self._loss, *parts, moved=moved, drift=drift)
            stepped, new = self._descend(objective)
            moved |= stepped
            for name, value in (new | ({"drift": drift} if len(mismatched) else {})).items():
                if math.isfinite(value):
                    found.setdefault(name, []).append(value)
        figures |= {name: fmean(values) for name, values in found.items()}
        self._check_gap(figures.get("sampler_gap", 0.0))
        return figures

    def state_dict(self) -> dict[str, Any]:
        """The trainable weights and the optimiser's moments. The tensors are not copies."""
        weights = {name: each.detach() for name, each in self._named_weights().items()}
        return {"weights": weights, "moments": self._optimiser.state_dict()["state"]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        own, saved = self._named_weights(), state["weights"]
        if {n: w.shape for n, w in own.items()} != {n: w.shape for n, w in saved.items()}:
            raise InputError(
                "The checkpoint holds other weights than this recipe trains. "
                "Use the recipe and model that made it, or train into a new folder."
            )
        with torch.no_grad():
            for name, weight in own.items():
                weight.copy_(saved[name])
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state["moments"]})

    def _with_teacher(self, batch: Batch, samples: Sequence[Sample]) -> Batch:
        """The batch with what the loss asks of a teacher."""
        rows = teacher_rows(samples) if self._loss.is_taught else []
        if rows and "teacher" in self._loss.wants:
            read = self._passes.read(replace(batch, rows=rows), packer=self._policy.teacher())
            batch.columns["teacher"] = read[:, LOGPROB]
        return replace(batch, teacher_rows=rows) if "divergences" in self._loss.wants else batch

    def _drift(self, mismatched: Batch) -> float:
        """How much likelier the policy has made replies to other prompts, in nats an episode."""
        if not len(mismatched):
            return 0.0
        gains = self._passes.read(mismatched)[:, LOGPROB] - mismatched.columns["reference"]
        return float(gains.sum()) / len(set(mismatched.groups))

    def _named_weights(self) -> dict[str, Tensor]:
        return {
            f"{owner}.{name}": weight
            for owner, weights in self._weights.items()
            for name, weight in weights.items()
        }

    def _descend(self, objective: Objective) -> tuple[bool, Figures]:
        """Take one optimiser step, if there is a finite gradient, and say whether there was."""
        try:
            has_gradient, figures = objective.backward(self._passes)
            if not has_gradient:
                return False, figures
            weights = self._named_weights().values()
            for weight in weights:  # Every process must bring the same tensors to the sum.
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            self._team.sum([each.grad for each in weights if each.grad is not None])
            # Each by itself, or a critic that is far off would shrink the policy's step.
            norms = [self._clip(list(each.values())) for each in self._weights.values()]
            if not all(map(math.isfinite, norms)):
                self._warn(
                    "A gradient was not finite, so its update was skipped. "
                    "If this goes on, lower the learning rate or scale the rewards down."
                )
                return False, figures
            self._optimiser.step()
            return True, figures | {"grad_norm": norms[0]}
        finally:
            self._optimiser.zero_grad()

    def _clip(self, weights: Sequence[Tensor]) -> float:
        norm = torch.nn.utils.get_total_norm([w.grad for w in weights if w.grad is not None])
        if 0 < (most := self._recipe.optimiser.max_grad_norm) < norm:
            torch.nn.utils.clip_grads_with_norm_(weights, most, norm)
        return float(norm)

    def _set_rates(self, step: int) -> float:
        recipe, rate = self._recipe, self._recipe.optimiser.learning_rate
        if rate is None:
            rate = (1e-4 if recipe.lora else 1e-5) / (10 if "labels" in self._loss.wants else 1)
        rates = (rate, recipe.critic.learning_rate)
        for group, peak in zip(self._optimiser.param_groups, rates, strict=False):
            group["lr"] = peak * scheduled(recipe, step)
        return rate * scheduled(recipe, step)

    def _count_empty(self, samples: Sequence[Sample], step: int) -> Figures:
        scored = [each.episode for each in samples if each.episode.score is not None]
        empty = sum(not any(sampled(each)) for each in scored)
        if scored and empty == len(scored):
            problem = (
                f"No episode of step {step} has a sampled token to train on. Check that the "
                "prompts fit the model's context, and that the model in training gives the replies."
            )
            if step == 1:
                raise InputError(problem)
            self._warn(problem)
        return {"empty_episodes": empty} if empty else {}

    def _check_gap(self, gap: float) -> None:
        if self._watches_gap and gap > _LARGE_GAP:
            self._watches_gap = False
            self._warn(
                f"The sampler's and the trainer's log-probabilities differ by {gap:.2f} a token, "
                "so updates are biased. Check that both run the same weights at the same precision."
            )

    def _warn(self, text: str) -> None:
        if self._team.leads:
            log.warning(text)


def scheduled(recipe: Recipe, step: int) -> float:
    """The share of the learning rate at a step. It is never 0, which would waste the samples."""
    warmup = recipe.optimiser.warmup_steps
    if step <= warmup:
        return step / warmup
    done = min(1.0, (step - warmup - 1) / max(1, recipe.last_step - warmup))
    shares = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return shares[recipe.optimiser.schedule]
