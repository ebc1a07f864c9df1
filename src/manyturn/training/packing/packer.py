"""The packer: a model, and the way in which it can take rows."""

from collections.abc import Sequence
from functools import cache
from logging import getLogger
from typing import Any

from torch import Tensor

from manyturn.core.errors import describe
from manyturn.training.packing.rows import Head, Loss, Row
from manyturn.training.packing.trial import try_packing
from manyturn.training.packing.walk import LastLayer, Walk


class Packer:
    """Computes each token that rows share once. A model that cannot do so gets padded rows."""

    def __init__(
        self, model: Any, *, tokens_per_pass: int, checkpoint_activations: bool = False
    ) -> None:
        self._model, self._budget = model, tokens_per_pass
        self._checkpoints = checkpoint_activations
        self.tokens_computed = 0
        self._last: LastLayer | None = None
        try:
            self._last = try_packing(model)
        except Exception as error:  # An architecture unlike our assumptions can fail in any way.
            getLogger("manyturn").info(f"The trial of packing failed: {describe(error)}")
            _warn_once(model.config.name_or_path or type(model).__name__)

    @property
    def packs(self) -> bool:
        return self._last is not None

    def read(self, rows: Sequence[Row], head: Head) -> Tensor:
        """The head's outputs for all targets, [N, K], without gradients."""
        return self._run(rows, head, None)

    def backward(self, rows: Sequence[Row], head: Head, loss: Loss) -> Tensor:
        """As `read`, and add to `.grad` the gradient of `loss`, summed over the passes."""
        return self._run(rows, head, loss)

    def plan(self, rows: Sequence[Row]) -> list[int]:
        """The tokens of each pass that these rows would take."""
        return [
            each.tokens.size for each in Walk(self._model, rows, self._budget, self._last).passes
        ]

    def _run(self, rows: Sequence[Row], head: Head, loss: Loss | None) -> Tensor:
        walk = Walk(self._model, rows, self._budget, self._last)
        outputs = walk.run(head, loss, checkpoints=self._checkpoints)
        self.tokens_computed += sum(each.tokens.size for each in walk.passes)
        return outputs


@cache
def _warn_once(name: str) -> None:
    getLogger("manyturn").warning(
        f"{name} cannot be packed, so episodes that begin alike are computed apart. "
        "Training gives the same result, but takes longer."
    )
