"""LoRA adapters, through peft."""

from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from manyturn.core.errors import InputError, suggest
from manyturn.core.hashing import derive_seed
from manyturn.training.recipe import Lora

if TYPE_CHECKING:
    from manyturn.models.local.source import Source


def add_adapter(model: Any, lora: Lora, source: "Source", seed: int) -> Any:
    """A `PeftModel` whose first weights depend on `seed` alone."""
    from peft import LoraConfig, get_peft_model

    alpha: Any = 2 * lora.rank if lora.alpha is None else lora.alpha
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=int(alpha) if alpha == int(alpha) else alpha,
        target_modules=target_layers(model, lora.modules),
        lora_dropout=0.0,
        fan_in_fan_out=any(isinstance(each, Conv1D) for each in model.modules()),
        task_type="CAUSAL_LM",
    )
    with torch.random.fork_rng(devices=[]):  # peft draws them on the CPU.
        torch.default_generator.manual_seed(derive_seed(seed, "lora"))
        return get_peft_model(model, config, revision=source.commit)


def adapted_layers(model: Any) -> dict[str, nn.Module]:
    """The layers that carry an adapter, by their names in the model under it."""
    if not hasattr(model, "get_base_model"):
        return {}
    return {
        name: each
        for name, each in model.get_base_model().named_modules()
        if hasattr(each, "base_layer") and not name.endswith(".base_layer")
    }


@torch.no_grad()
def merge(layer: Any, *, into: nn.Module) -> bool:
    """Give a copy of the plain layer a new weight with the adapter in it, if it is linear."""
    if type(into) is not nn.Linear:
        return False
    (name,) = layer.active_adapters
    up, down = layer.lora_B[name].weight, layer.lora_A[name].weight
    merged = torch.addmm(into.weight, up, down, alpha=layer.scaling[name])
    into.weight = nn.Parameter(merged, requires_grad=False)
    return True


def target_layers(model: Any, wanted: tuple[str, ...]) -> list[str]:
    """The names to give peft, or an `InputError` for one that fits no linear layer."""
    output = model.get_output_embeddings()
    linear = [
        name
        for name, each in model.named_modules()
        if isinstance(each, nn.Linear | Conv1D) and each is not output
    ]
    kinds = _kinds(model, linear)
    for name in wanted:
        if not any(f".{each}".endswith(f".{name}") for each in linear):
            raise InputError(
                f"lora.modules has {name!r}, which is not a linear layer of this model below its "
                f"output. {suggest(name, kinds)}"
            )
    return list(wanted) or kinds


def _kinds(model: Any, linear: list[str]) -> list[str]:
    """The last parts of the names, which peft matches; whole names where that would match more."""
    known = set(linear)
    others = {name.rpartition(".")[2] for name, _ in model.named_modules() if name not in known}
    lasts = {name: name.rpartition(".")[2] for name in linear}
    return sorted({name if last in others else last for name, last in lasts.items()})
