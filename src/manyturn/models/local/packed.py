"""Runs the new tokens of many conversations through a transformers model as one unpadded row.

Only attention looks across tokens, so only attention is ours: each conversation attends to its
own keys and values, in place.
"""

from collections.abc import Sequence
from itertools import accumulate
from logging import getLogger
from typing import Any, Self

import torch
from torch import Tensor
from transformers import AttentionInterface

from manyturn.core.errors import describe
from manyturn.models.local.attention import Attention, Span, scratch_bytes
from manyturn.models.local.pages import Pages
from manyturn.models.local.patches import model_inputs

_ATTENTION = "manyturn_packed"


class PackedModel:
    """A model whose attention has been replaced."""

    def __init__(self, model: Any) -> None:
        self._model = model
        model.set_attn_implementation(_ATTENTION)
        shapes = Shapes(model.config.get_text_config())
        self._run([0], [0], [0], shapes)
        ((query_heads, heads, head_size),) = set(shapes.seen)
        like = torch.empty(0, dtype=model.dtype, device=model.device)
        self.pages = Pages(len(shapes.seen), heads, head_size, like)
        self.scratch_bytes = scratch_bytes(query_heads, head_size)

    @classmethod
    def adopt(cls, model: Any) -> Self | None:
        """Take the model over if packing gives its own logits; else leave it as it was."""
        if not may_pack(model):
            return None
        original = model.config._attn_implementation
        ids = list(range(3, 15))
        expected = model(torch.tensor([ids], device=model.device), use_cache=False).logits[0]
        try:
            packed = cls(model)
            packed.forward([Span(ids[:7], 0, [0]), Span(ids[:4], 0, [1])])
            logits = packed.forward([Span(ids[4:5], 4, [1]), Span(ids[7:], 7, [0])])
            expected = expected[[4, -1]].float().cpu()
            tolerance = 1e-3 if model.dtype == torch.float32 else 1e-1
            if (logits - expected).norm() <= tolerance * expected.norm():
                return packed
        except Exception as error:  # An architecture unlike our assumptions can fail in any way.
            getLogger("manyturn").info(f"The trial of batching failed: {describe(error)}")
        model.set_attn_implementation(original)
        return None

    def forward(self, spans: Sequence[Span]) -> Tensor:
        """Extend each span's pages. Gives the logits after each span that wants them."""
        ends = accumulate(len(span.ids) for span in spans)
        return self._run(
            [token for span in spans for token in span.ids],
            [span.start + offset for span in spans for offset in range(len(span.ids))],
            [end - 1 for span, end in zip(spans, ends, strict=True) if span.wants_logits],
            Attention(spans, self.pages),
        )

    def _run(self, ids: list[int], positions: list[int], keep: list[int], attend: Any) -> Tensor:
        device = self._model.device
        logits: Tensor = self._model(
            **model_inputs(self._model, ids),
            position_ids=torch.tensor([positions], device=device),
            logits_to_keep=torch.tensor(keep or [0], device=device),
            use_cache=False,
            attend=attend,
        ).logits
        return logits[0, : len(keep)].float().cpu()


def may_pack(model: Any) -> bool:
    """Rule out what a short trial would not reveal."""
    config = model.config.get_text_config()
    layers = set(getattr(config, "layer_types", None) or ())
    rope = str(getattr(config, "rope_parameters", ""))
    return (
        model.is_backend_compatible()
        and not getattr(model, "_is_stateful", False)
        and not getattr(config, "attn_temperature_tuning", False)
        and layers <= {"full_attention", "sliding_attention"}
        # These rescale every position by the longest in the batch.
        and not ("dynamic" in rope or "longrope" in rope)
    )


class Shapes:
    """Stands in for attention once, to learn what each layer stores and asks for."""

    def __init__(self, config: Any) -> None:
        self.seen: list[tuple[int, int, int]] = []
        self._slides = bool(getattr(config, "sliding_window", None))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, **asked: Any) -> Tensor:
        if asked.get("softcap") is not None or asked.get("s_aux") is not None:
            raise NotImplementedError("capped scores or attention sinks")
        if self._slides and "sliding_window" not in asked:
            raise NotImplementedError("a window that only the mask knows of")
        self.seen.append((query.shape[1], key.shape[1], key.shape[3]))
        return query.transpose(1, 2)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **asked: Any
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise NotImplementedError("a mask of the model's own")
    return asked["attend"](query, key, value, **asked), None


AttentionInterface.register(_ATTENTION, _attention)
