"""Sending a batch through the model. Each process takes some groups, and all get the result."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from manyturn.training.learning.batch import Batch
from manyturn.training.learning.logprobs import token_scores
from manyturn.training.packing import Head, Packer, Row
from manyturn.training.recipe import Recipe
from manyturn.training.scaling.team import Team

if TYPE_CHECKING:
    from manyturn.training.model.policy import Policy

# The columns of the model's outputs. PLAIN is the log-probability at temperature 1.
LOGPROB, PLAIN, ENTROPY, VALUE = COLUMNS = range(4)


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
        """The outputs, with no gradient."""
        rows, targets = self._own(batch, wanted)
        head = self._head(rows, with_entropy=False)
        own = (packer or self.policy.packer).read(rows, head) if rows else None
        return self._shared(batch, targets, own)

    def backward(
        self, batch: Batch, wanted: Sequence[bool], known: Tensor, loss: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Add this process's part of the gradient of `loss`, a function of all the outputs.

        Each pass puts its own outputs among the `known` ones, so by the chain rule the passes add
        up to the gradient. Only those that other targets' gradients depend on need be right.
        """
        rows, targets = self._own(batch, wanted)

        def of_pass(outputs: Tensor, index: Tensor) -> Tensor:
            return loss(known.index_put((targets[index],), outputs))

        head = self._head(rows, with_entropy=self.recipe.entropy > 0)
        own = self.policy.packer.backward(rows, head, of_pass) if rows else None
        return self._shared(batch, targets, own)

    def _own(self, batch: Batch, wanted: Sequence[bool] | None) -> tuple[list[Row], Tensor]:
        """This process's rows, and the numbers of their targets."""
        if wanted is None:
            wanted = [True] * len(batch.rows)
        if self.team.size > 1:
            owners = _deal(batch, wanted, self.team.size)
            wanted = [
                is_wanted and owners[group] == self.team.rank
                for is_wanted, group in zip(wanted, batch.groups, strict=True)
            ]
        return list(compress(batch.rows, wanted)), batch.targets_in(wanted)

    def _head(self, rows: Sequence[Row], *, with_entropy: bool) -> Head:
        ids = [each for row in rows for each in row.ids[row.start :]]
        tokens = torch.tensor(ids, device=self.policy.device)

        def head(logits: Tensor, hidden: Tensor, at: Tensor, index: Tensor) -> Tensor:
            self.policy.check_interrupt()
            scores = token_scores(
                logits, at, tokens[index], self.recipe.temperature, with_entropy=with_entropy
            )
            values = self.value_head(hidden)[at] if self.value_head else torch.zeros_like(scores[0])
            return torch.stack([*scores, values], dim=1)

        return head

    def _shared(self, batch: Batch, targets: Tensor, own: Tensor | None) -> Tensor:
        outputs = torch.zeros(len(batch), len(COLUMNS), device=self.policy.device)
        if own is not None:
            outputs[targets] = own
        self.team.sum([outputs])
        return outputs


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
