"""Runs the new tokens of many conversations through a transformers model as one unpadded row.

Only attention looks across tokens, so only attention is ours: each conversation attends to its
own keys and values, in place.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

_ATTENTION = "manyturn_packed"


@dataclass(frozen=True, slots=True)
class Span:
    """New tokens of one conversation, the first of them at position `start`."""

    ids: Sequence[int]
    start: int
    states: Tensor  # [layers, 2 (keys, values), key-value heads, capacity, head size]
    wants_logits: bool = True


class PackedModel:
    """A model whose attention has been replaced."""

    def __init__(self, model: Any) -> None:
        self._model = model
        model.set_attn_implementation(_ATTENTION)
        shapes = _Shapes(model.config.get_text_config())
        self._run([0], [0], [0], shapes)
        ((self._heads, self._head_size),) = set(shapes.seen)
        self._layers = len(shapes.seen)
        self.bytes_per_token = self.allocate(1).nbytes

    @classmethod
    def adopt(cls, model: Any) -> Self | None:
        """Take the model over if packing gives its own logits; else leave it as it was."""
        if not _may_pack(model):
            return None
        original = model.config._attn_implementation
        ids = list(range(3, 15))
        expected = model(torch.tensor([ids], device=model.device), use_cache=False).logits[0]
        try:
            packed = cls(model)
            first, second = packed.allocate(len(ids)), packed.allocate(len(ids))
            packed.forward([Span(ids[:7], 0, first), Span(ids[:4], 0, second)])
            logits = packed.forward([Span(ids[7:], 7, first), Span(ids[4:5], 4, second)])
            expected = expected[[-1, 4]].float().cpu()
            tolerance = 1e-3 if model.dtype == torch.float32 else 1e-1
            if (logits - expected).norm() <= tolerance * expected.norm():
                return packed
        except Exception:  # An architecture that differs from our assumptions can fail in any way.
            pass
        model.set_attn_implementation(original)
        return None

    def allocate(self, tokens: int) -> Tensor:
        """Room for one conversation's keys and values."""
        shape = (self._layers, 2, self._heads, tokens, self._head_size)
        return torch.empty(shape, dtype=self._model.dtype, device=self._model.device)

    def forward(self, spans: Sequence[Span]) -> Tensor:
        """Extend each span's states. Gives the logits after each span that wants them."""
        ends = accumulate(len(span.ids) for span in spans)
        return self._run(
            [token for span in spans for token in span.ids],
            [span.start + offset for span in spans for offset in range(len(span.ids))],
            [end - 1 for span, end in zip(spans, ends, strict=True) if span.wants_logits],
            _Attention(spans),
        )

    def _run(self, ids: list[int], positions: list[int], keep: list[int], attend: Any) -> Tensor:
        device = self._model.device
        logits: Tensor = self._model(
            input_ids=torch.tensor([ids], device=device),
            position_ids=torch.tensor([positions], device=device),
            logits_to_keep=torch.tensor(keep or [0], device=device),
            use_cache=False,
            attend=attend,
        ).logits
        return logits[0, : len(keep)].float().cpu()


def _may_pack(model: Any) -> bool:
    """Rule out what a short trial would not reveal."""
    config = model.config.get_text_config()
    layers = set(getattr(config, "layer_types", None) or ())
    rope = str(getattr(config, "rope_parameters", ""))
    return (
        model.is_backend_compatible()
        and not getattr(model, "_is_stateful", False)
        and layers <= {"full_attention", "sliding_attention"}
        # These rescale every position by the longest in the batch.
        and not ("dynamic" in rope or "longrope" in rope)
    )


class _Shapes:
    """Stands in for attention once, to learn what each layer stores and asks for."""

    def __init__(self, config: Any) -> None:
        self.seen: list[tuple[int, int]] = []
        self._slides = bool(getattr(config, "sliding_window", None))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, **asked: Any) -> Tensor:
        if asked.get("softcap") is not None or asked.get("s_aux") is not None:
            raise NotImplementedError("capped scores or attention sinks")
        if self._slides and "sliding_window" not in asked:
            raise NotImplementedError("a window that only the mask knows of")
        self.seen.append((key.shape[1], key.shape[3]))
        return query.transpose(1, 2)


class _Attention:
    """The attention of one forward pass, called by each layer in turn."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._sizes = [len(span.ids) for span in spans]
        # Per-row work in each layer is the overhead here, so all views are made in a few calls.
        fresh, keys, values = [], [], []
        for span in spans:
            states = span.states[..., : span.start + len(span.ids), :]
            fresh.append(states[..., span.start :, :].unbind())
            keys.append(states[:, :1].unbind())
            values.append(states[:, 1:].unbind())
        self._layers = zip(
            *(zip(*views, strict=True) for views in (fresh, keys, values)), strict=True
        )
        self._masks: dict[tuple[int, int, int | None], Tensor] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, **asked: Any) -> Tensor:
        """From [1, heads, tokens, head size] to [1, tokens, heads, head size]."""
        fresh, keys, values = next(self._layers)
        torch._foreach_copy_(fresh, torch.cat([key, value]).split_with_sizes(self._sizes, dim=2))
        queries = query.split_with_sizes(self._sizes, dim=2)
        scale, window = asked.get("scaling"), asked.get("sliding_window")
        rows = [self._row(*row, scale, window) for row in zip(queries, keys, values, strict=True)]
        return torch.cat(rows, dim=1)

    def _row(
        self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        _, heads, size, head_size = query.shape
        if window:
            keys, values = keys[:, :, 1 - window - size :], values[:, :, 1 - window - size :]
        if size == 1:
            # Heads that share keys pose as positions of one head, so the keys are read once.
            grouped = query.view(1, keys.shape[1], -1, head_size)
            output = scaled_dot_product_attention(grouped, keys, values, scale=scale)
            return output.reshape(1, 1, heads, head_size)
        shape = (size, keys.shape[2], window)
        if shape not in self._masks:
            self._masks[shape] = _causal_mask(*shape, like=query)
        return scaled_dot_product_attention(
            query, keys, values, self._masks[shape], scale=scale, enable_gqa=True
        ).transpose(1, 2)


def _causal_mask(size: int, length: int, window: int | None, like: Tensor) -> Tensor:
    """What to add to the scores of the last `size` of `length` positions."""
    positions = torch.arange(length, device=like.device)
    distance = positions[-size:, None] - positions
    hidden = (distance < 0) | (distance >= (window or length))
    return like.new_zeros(size, length).masked_fill_(hidden, -torch.inf)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **asked: Any
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise NotImplementedError("a mask of the model's own")
    return asked["attend"](query, key, value, **asked), None


AttentionInterface.register(_ATTENTION, _attention)
