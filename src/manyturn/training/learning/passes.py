"""Sending a batch through the model. Each process takes some groups, and all get the result."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from manyturn.training.learning.batch import Batch
from manyturn.training.learning.bundles import Bundle, by_groups, by_targets
from manyturn.training.learning.logprobs import divergences, token_scores
from manyturn.training.packing import Head, Packer, Row
from manyturn.training.recipe import Recipe
from manyturn.training.scaling.team import Team

if TYPE_CHECKING:
    from manyturn.training.model.policy import Policy

# The columns of the model's outputs. PLAIN is the log-probability at temperature 1.
LOGPROB, PLAIN, ENTROPY, VALUE, DIVERGENCE = COLUMNS = range(5)


@dataclass(frozen=True, slots=True)
class Passes:
    """Outputs have a line for each target, which is zeros for rows that are not `wanted`."""

    recipe: Recipe
    policy: "Policy"
    team: Team
    value_head: Callable[[Tensor], Tensor] | None = None

    def read(
        self, batch: Batch, wanted: Sequence[bool] | None = None, packer: Packer | None = None
    ) -> Tensor:
        """The outputs, with no gradient. Only the policy's own have divergences."""
        batch = replace(batch, teacher_rows=[]) if packer else batch
        outputs = self._zeros(batch)
        for bundle in self._bundles(batch, wanted, by_group=False):
            rows, targets = _contents(batch, bundle)
            head = self._head(batch, bundle, with_entropy=False)
            outputs[targets] = (packer or self.policy.packer).read(rows, head)
        self.team.sum([outputs])
        return outputs

    def backward(
        self,
        batch: Batch,
        wanted: Sequence[bool],
        known: Tensor,
        loss: Callable[[Tensor], Tensor],
        *,
        by_group: bool = False,
    ) -> Tensor:
        """Add this process's part of the gradient of `loss`, a function of all the outputs.

        Each pass puts its own outputs among the `known` ones, so by the chain rule the passes add
        up to the gradient. Only those that other targets' gradients depend on need be right, and
        `by_group` sees to those of a target's own group.
        """
        outputs = self._zeros(batch)
        for bundle in self._bundles(batch, wanted, by_group=by_group):
            rows, targets = _contents(batch, bundle)
            head = self._head(batch, bundle, with_entropy=self.recipe.entropy > 0)
            if bundle.read_first:
                known = known.index_put((targets,), self.policy.packer.read(rows, head))
            of_pass = partial(_loss_of_pass, loss, known, targets)
            outputs[targets] = self.policy.packer.backward(rows, head, of_pass)
        self.team.sum([outputs])
        return outputs

    def _bundles(
        self, batch: Batch, wanted: Sequence[bool] | None, *, by_group: bool
    ) -> list[Bundle]:
        """This process's rows."""
        if wanted is None:
            wanted = [True] * len(batch.rows)
        rows = list(compress(range(len(batch.rows)), wanted))
        if self.team.size > 1:
            owners = _deal(batch, wanted, self.team.size)
            rows = [at for at in rows if owners[batch.groups[at]] == self.team.rank]
        if by_group:
            return by_groups(batch, rows, self.policy.packer)
        if batch.teacher_rows:
            return by_targets(batch, rows, self.recipe.tokens_per_pass)
        return [Bundle(rows)] if rows else []

    def _head(self, batch: Batch, bundle: Bundle, *, with_entropy: bool) -> Head:
        rows = [batch.rows[at] for at in bundle.rows]
        ids = [each for row in rows for each in row.ids[row.start :]]
        tokens = torch.tensor(ids, device=self.policy.device)
        temperature = 1.0 if self.recipe.is_offline else self.recipe.temperature
        taught = None
        if batch.teacher_rows:
            rows = [batch.teacher_rows[at] for at in bundle.rows]
            taught = self.policy.teacher().read(rows, self._logits)

        def head(logits: Tensor, hidden: Tensor, at: Tensor, index: Tensor) -> Tensor:
            self.policy.check_interrupt()
            scores = token_scores(logits, at, tokens[index], temperature, with_entropy=with_entropy)
            zeros = torch.zeros_like(scores[0])
            values = self.value_head(hidden)[at] if self.value_head else zeros
            gaps = zeros if taught is None else divergences(logits[at], taught[index])
            return torch.stack([*scores, values, gaps], dim=1)

        return head

    def _logits(self, logits: Tensor, hidden: Tensor, at: Tensor, index: Tensor) -> Tensor:
        self.policy.check_interrupt()
        return logits[at]

    def _zeros(self, batch: Batch) -> Tensor:
        return torch.zeros(len(batch), len(COLUMNS), device=self.policy.device)


def _contents(batch: Batch, bundle: Bundle) -> tuple[list[Row], Tensor]:
    """A bundle's rows, and the numbers of their targets."""
    chosen = set(bundle.rows)
    mask = [at in chosen for at in range(len(batch.rows))]
    return list(compress(batch.rows, mask)), batch.targets_in(mask)


def _loss_of_pass(
    loss: Callable[[Tensor], Tensor], known: Tensor, targets: Tensor, outputs: Tensor, index: Tensor
) -> Tensor:
    return loss(known.index_put((targets[index],), outputs))


def _deal(batch: Batch, wanted: Sequence[bool], processes: int) -> dict[int, int]:
    """The process of each group: the largest first, to whichever has least so far."""
    sizes: Counter[int] = Counter()
    for row, group in compress(zip(batch.rows, batch.groups, strict=True), wanted):
        sizes[group] += len(row.ids)
    loads, owners = [0] * processes, {}
    for group, size in sizes.most_common():
        owners[group] = owner = loads.index(min(loads))
        loads[owner] += size
    return owners
