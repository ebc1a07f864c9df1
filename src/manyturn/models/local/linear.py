"""Faster linear layers for a CPU, put in the place of a model's own."""

from typing import Any

import torch
from torch import Tensor, nn

from manyturn.models.local.memory import trim_heap

# Layers of one module that read the same input, and run faster as one.
_SIBLINGS: tuple[tuple[str, ...], ...] = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
_INT8_MAX = 127
_FRACTIONS = 2 * _INT8_MAX


def speed_up(model: nn.Module, *, int8: bool, borrowed: bool = False) -> None:
    """With `int8`, the output layer stays as it is, as its errors decide between tokens.

    `borrowed` weights live on in another model, so there is no memory to hand back.
    """
    output = model.get_output_embeddings()  # type: ignore[operator]
    # A list that held the old layers would keep every weight twice until the end.
    for parent in [each for each in model.modules() if type(each) is not nn.Linear]:
        layers = {name: each for name, each in parent.named_children() if type(each) is nn.Linear}
        groups = [names for names in _SIBLINGS if _can_fuse([layers.get(name) for name in names])]
        groups += [(name,) for name in layers if not any(name in names for names in groups)]
        for names in groups:
            group = [layers[name] for name in names]
            weights = [each.weight.detach() for each in group]
            weight = torch.cat(weights) if weights[1:] else weights[0].contiguous()
            bias = None if group[0].bias is None else torch.cat([each.bias for each in group])
            fast: nn.Module
            if int8 and group[0] is not output:
                fast = _Int8(weight, bias)
            elif _can_prepack(weight):
                fast = _Prepacked(weight, bias)
            else:
                continue
            fused = _Fused(fast, [each.out_features for each in group])
            for index, name in enumerate(names):
                setattr(parent, name, _Share(fused, index) if names[1:] else fast)
        if layers and not borrowed:
            trim_heap()


def has_bfloat16() -> bool:
    """Whether this CPU has the x86 instructions for it. AVX-512 alone only emulates them."""
    return bool(torch.cpu._is_avx512_bf16_supported())


def has_int8() -> bool:
    """Whether this CPU has AVX-512 VNNI, without which torch multiplies bytes in a plain loop."""
    return bool(torch.cpu._is_vnni_supported())


def _can_fuse(layers: list[nn.Linear | None]) -> bool:
    shapes = {(each.in_features, each.bias is None) for each in layers if each}
    return all(layers) and len(shapes) == 1


def _can_prepack(weight: Tensor) -> bool:
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    if not hasattr(torch.ops.mkldnn, "_reorder_linear_weight"):
        return False
    is_bf16 = weight.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return weight.dtype == torch.float32 or bool(is_bf16)


class _Prepacked(nn.Module):
    """Its weights are laid out for oneDNN once, not at every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight, 16)
        self.bias = bias

    @property
    def weight(self) -> Any:
        return self._packed.to_dense()

    def forward(self, inputs: Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, "none", [], "")


class _Int8(nn.Module):
    """A scale for each output and for each token, so that no row depends on its batch.

    Each input goes in as two bytes, since a few huge activations would round the rest to nothing.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        scaled, scales = _scaled(weight)
        self._weight = scaled.round_().to(torch.int8)
        self._scales, self.bias = scales.T, bias

    @property
    def weight(self) -> Tensor:
        return self._weight * self._scales.T

    def forward(self, inputs: Tensor) -> Tensor:
        rows, scales = _scaled(inputs.reshape(-1, inputs.shape[-1]))
        whole = rows.round()
        both = torch.cat([whole, (rows - whole).mul_(_FRACTIONS).round_()]).to(torch.int8)
        coarse, fine = torch._int_mm(both, self._weight.T).float().chunk(2)
        outputs = coarse.add_(fine, alpha=1 / _FRACTIONS).mul_(scales).mul_(self._scales)
        if self.bias is not None:
            outputs += self.bias
        return outputs.view(*inputs.shape[:-1], -1)


def _scaled(rows: Tensor) -> tuple[Tensor, Tensor]:
    scales = rows.abs().amax(1, keepdim=True).clamp_(min=1e-12).div_(_INT8_MAX)
    return rows / scales, scales


class _Fused:
    """Runs when a share meets a new input, and keeps the other shares of the result."""

    def __init__(self, layer: nn.Module, sizes: list[int]) -> None:
        self._layer, self._sizes = layer, sizes
        self._inputs: Tensor | None = None
        self._unread: dict[int, Tensor] = {}

    def weight(self, index: int) -> Any:
        weight: Any = self._layer.weight
        return weight.split(self._sizes)[index]

    def share(self, index: int, inputs: Tensor) -> Tensor:
        if inputs is not self._inputs or index not in self._unread:
            self._unread = dict(enumerate(self._layer(inputs).split(self._sizes, dim=-1)))
        share = self._unread.pop(index)
        self._inputs = inputs if self._unread else None
        return share


class _Share(nn.Module):
    def __init__(self, fused: _Fused, index: int) -> None:
        super().__init__()
        self._fused, self._index = fused, index

    @property
    def weight(self) -> Any:
        return self._fused.weight(self._index)

    def forward(self, inputs: Tensor) -> Tensor:
        return self._fused.share(self._index, inputs)
