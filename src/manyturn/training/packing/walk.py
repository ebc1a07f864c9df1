"""Runs the passes over a tree. A pass goes backward once all that hangs from it has."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from manyturn.core.errors import InputError
from manyturn.training.packing.attention import IMPLEMENTATION, Attention, Path
from manyturn.training.packing.passes import Pass, packed_passes, padded_passes
from manyturn.training.packing.patches import attending, checkpointing, only_at, wrapped
from manyturn.training.packing.rows import Head, Loss, Row
from manyturn.training.packing.tree import Ints, Tree


@dataclass(frozen=True, slots=True)
class LastLayer:
    """What need only run at the positions that predict something."""

    attention: nn.Module
    mlp: nn.Module | None


@dataclass(frozen=True, slots=True)
class _Waiting:
    """A pass whose gradient has come back as far as the hidden states, so its logits are gone."""

    start: int
    keep: Tensor
    hidden: Tensor
    gradient: Tensor


class Walk:
    """One call of a packer. Without `last`, the rows are padded instead of packed."""

    def __init__(
        self, model: Any, rows: Sequence[Row], budget: int, last: LastLayer | None
    ) -> None:
        self._model, self._last, self._device = model, last, model.device
        self._tree = Tree.of(rows)
        self.passes = list((packed_passes if last else padded_passes)(self._tree, budget))
        self._path = Path(self._tree, self.passes)
        self._waiting: list[_Waiting] = []

    def run(self, head: Head, loss: Loss | None = None, *, checkpoints: bool = False) -> Tensor:
        if not self.passes:
            return self._no_outputs(head)
        outputs = []
        with ExitStack() as stack:
            # Autocast would hand weights that it cast without a gradient to a later call.
            stack.callback(torch.clear_autocast_cache)
            # Changes nothing but that cache's life: else each waiting pass holds its own copy.
            kind = self._device.type
            stack.enter_context(torch.autocast(kind, enabled=torch.is_autocast_enabled(kind)))
            stack.enter_context(torch.set_grad_enabled(loss is not None))
            if self._last:
                stack.enter_context(attending(self._model, IMPLEMENTATION))
            if checkpoints and loss is not None:
                stack.enter_context(checkpointing(self._model))
            for one in self.passes:
                self._backward_from(len(one.context))
                outputs.append(self._forward(one, head, loss))
            self._backward_from(0)
        order = torch.cat([self._tensor(each.index) for each in self.passes]).argsort()
        return torch.cat([each for each in outputs if each is not None])[order]

    def _forward(self, one: Pass, head: Head, loss: Loss | None) -> Tensor | None:
        keep, outputs = self._tensor(one.keep), None
        logits, hidden, detached = self._call_model(one, keep)
        if len(one.index):
            index = self._tensor(one.index)
            with self._exactly():
                outputs = head(logits, detached, self._tensor(one.at), index)
                del logits
                if loss is not None and (value := loss(outputs, index)).requires_grad:
                    torch.autograd.backward(value)
            outputs = outputs.detach()
        if hidden.requires_grad:
            # Even with no loss here, going backward collects what later passes send to the keys.
            gradient = torch.zeros_like(hidden) if detached.grad is None else detached.grad
            self._waiting.append(_Waiting(len(one.context), keep, hidden, gradient))
        return outputs

    def _call_model(self, one: Pass, keep: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits and hidden states at `keep`, and the states as the logits' graph has them."""
        found: list[Tensor] = []

        def at_keep(forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
            hidden = states.flatten(0, 1).index_select(0, keep)
            found.extend([hidden, hidden.detach().requires_grad_(hidden.requires_grad)])
            return forward(found[-1][None])

        inputs: dict[str, Any] = {"input_ids": self._tensor(self._tree.ids[one.tokens])}
        if self._last:
            inputs["position_ids"] = self._tensor(self._tree.positions[one.tokens])
            inputs["attend"] = Attention(self._path, one, keep, self._last.attention)
        # Unlike `logits_to_keep`, this serves padded rows too. Scaling and capping still follow.
        with wrapped(self._model.get_output_embeddings(), at_keep), self._sparing_mlp(keep):
            logits = self._model(**inputs, use_cache=False).logits
        if len(found) != 2:
            raise InputError(
                f"{type(self._model).__name__} does not get its logits from one output layer, "
                "so it cannot be trained. Choose another model."
            )
        return logits.squeeze(0), found[0], found[1]

    def _backward_from(self, position: int) -> None:
        while self._waiting and self._waiting[-1].start >= position:
            done = self._waiting.pop()
            with self._exactly(), self._sparing_mlp(done.keep):  # Checkpointing runs it again.
                torch.autograd.backward(done.hidden, done.gradient)

    def _sparing_mlp(self, keep: Tensor) -> AbstractContextManager[None]:
        if self._last is None or self._last.mlp is None:
            return nullcontext()
        return wrapped(self._last.mlp, partial(only_at, keep))

    def _no_outputs(self, head: Head) -> Tensor:
        weight = self._model.get_output_embeddings().weight
        logits, hidden = (weight.new_empty(0, size) for size in weight.shape)
        none = self._tensor(self._tree.predictors)
        with torch.no_grad(), self._exactly():
            return head(logits, hidden, none, none)

    def _exactly(self) -> torch.autocast:
        return torch.autocast(self._device.type, enabled=False)

    def _tensor(self, numbers: Ints) -> Tensor:
        return torch.from_numpy(numbers).to(self._device)
