"""Finds out whether packing gives a model's own logits."""

from typing import Any

import torch
from torch import Tensor, nn

from manyturn.models.local.packed import Shapes, may_pack
from manyturn.training.packing.attention import IMPLEMENTATION
from manyturn.training.packing.patches import attending, layers_of
from manyturn.training.packing.rows import Row
from manyturn.training.packing.walk import LastLayer, Walk

# With this budget, the three shared tokens are one pass, and both branches are another.
_ROWS, _BUDGET = [Row((3, 4, 5, 6, 7, 8, 9), 2), Row((3, 4, 5, 10, 11, 12, 13), 5)], 6


def try_packing(model: Any) -> LastLayer:
    """Raises if the model cannot be packed. Either way it is left as it was."""
    if not may_pack(model):
        raise NotImplementedError("layers that are not attention over fixed positions")
    last, dtype = _probe(model)
    packed, expected = (Walk(model, _ROWS, _BUDGET, way).run(_logits) for way in (last, None))
    tolerance = 1e-3 if dtype.itemsize >= 4 else 1e-1
    if not (packed - expected).norm() <= tolerance * expected.norm():
        raise NotImplementedError("logits that differ from the model's own")
    return last


def _logits(logits: Tensor, hidden: Tensor, at: Tensor, index: Tensor) -> Tensor:
    return logits[at].float()


def _probe(model: Any) -> tuple[LastLayer, torch.dtype]:
    """Also gives the format that the model computes in, which autocast hides from its weights."""
    check, called, dtypes = Shapes(model.config.get_text_config()), [], []

    def attend(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, **asked: Any) -> Tensor:
        called.append(layer)
        dtypes.append(value.dtype)
        return check(query, key, value, **asked)[..., : value.shape[-1]]

    with torch.no_grad(), attending(model, IMPLEMENTATION):
        model(input_ids=torch.tensor([[3]], device=model.device), use_cache=False, attend=attend)
    if not called or len(set(called)) < len(called):
        raise NotImplementedError("layers that do not attend once each")
    around = [layer for layer in layers_of(model) if called[-1] in layer.modules()]
    mlp = getattr(around[-1], "mlp", None) if around else None
    # A mixture of experts may take or give more than the hidden states.
    return LastLayer(called[-1], mlp if hasattr(mlp, "down_proj") else None), dtypes[-1]
