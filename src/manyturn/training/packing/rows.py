"""What a packer is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, slots=True)
class Row:
    """`ids[start:]` are targets. Those of all rows, in order, are numbered from 0."""

    ids: tuple[int, ...]
    start: int

    def __post_init__(self) -> None:
        if not 1 <= self.start <= len(self.ids):
            raise ValueError(f"start must be from 1 to {len(self.ids)}, and is {self.start}.")


Head: TypeAlias = Callable[["Tensor", "Tensor", "Tensor", "Tensor"], "Tensor"]
"""From logits [n, V], hidden [n, H], at [m] and index [m] to outputs [m, K], in float32.

A pass has n positions that predict something. Position `at[i]` predicts target number `index[i]`,
and a shared position serves many targets.
"""

Loss: TypeAlias = Callable[["Tensor", "Tensor"], "Tensor"]
"""From a head's outputs [m, K] and index [m] to those targets' part of the loss."""
