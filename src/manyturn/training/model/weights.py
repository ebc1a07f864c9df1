"""The weights in training, and the copies of their modules that sample, compare and save."""

import hashlib
import shutil
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import GenerationConfig

from manyturn.models.local import loading
from manyturn.models.local.packed import PackedModel
from manyturn.models.local.source import Source
from manyturn.models.local.worker import Loaded, Settings
from manyturn.training.model.lora import adapted_layers, add_adapter, merge
from manyturn.training.model.start import computing_dtype, lineage
from manyturn.training.recipe import Recipe

_SUM_OF = 1024


class Weights:
    """What is trained is float32. `dtype` is the format in which the model computes."""

    def __init__(self, recipe: Recipe, source: Source, settings: Settings, device: str) -> None:
        self._source, self._settings, self._lora = source, settings, recipe.lora
        self.device = loading.choose_device(device)
        self.dtype: torch.dtype = getattr(torch, computing_dtype(settings.dtype, str(self.device)))
        with loading.quiet():
            self.tokenizer = loading.load_tokenizer(source)
        model = self._read()
        self.chat = loading.make_chat(self.tokenizer, model)
        # The same weights in modules that nothing has wrapped or hooked, and that never run.
        self._outline = deepcopy(model, {id(each): each for each in model.parameters()})
        if recipe.lora:
            self.model = add_adapter(model, recipe.lora, source, recipe.seed).eval()
        else:
            model.requires_grad_(True)
            model.get_input_embeddings().requires_grad_(recipe.train_embeddings)
            self.model = self._autocasting(model)
        self.trained: dict[str, nn.Parameter] = {
            name: each for name, each in self.model.named_parameters() if each.requires_grad
        }
        self._batches: bool | None = None

    def checksum(self) -> str:
        """Hashes exact sums of the weights' bits, since to hash them all would take a second."""
        result = hashlib.blake2b(digest_size=16)
        for weight in self.trained.values():
            bits = weight.detach().reshape(-1).view(torch.int32)
            whole = len(bits) - len(bits) % _SUM_OF
            rows = bits[:whole].view(-1, _SUM_OF)
            # The first of each row, since doubling or negating a whole row leaves its sum alone.
            parts = [rows.sum(1, dtype=torch.int32), rows[:, 0], bits[whole:]]
            result.update(torch.cat(parts).cpu().numpy().tobytes())
        return result.hexdigest()

    def starting(self) -> Any:
        """The model before training, frozen. Under an adapter it is in memory already."""
        if self._lora:
            return _view(self._outline)
        return self._autocasting(self._read().requires_grad_(False))

    def other(self, source: Source, dtype: str) -> Any:
        """Another model on the same device, frozen."""
        with loading.quiet():
            model = loading.load_weights(
                source, self.dtype if dtype == "auto" else getattr(torch, dtype)
            )
        return model.to(self.device).eval().requires_grad_(False)

    def engine(self) -> Loaded:
        """An engine for the weights as they are now."""
        model = _view(self._outline, self.dtype)
        for name, layer in adapted_layers(self.model).items():
            # Merging is faster, but takes a GPU's memory, and bfloat16 would lose small changes.
            merges = self.device.type == "cpu" and self.dtype == torch.float32
            if not (merges and merge(layer, into=model.get_submodule(name))):
                model.set_submodule(name, _view(layer))
        with torch.inference_mode():
            if self._batches is None:
                packed = PackedModel.adopt(model)
            else:
                packed = PackedModel(model) if self._batches else None
        self._batches = packed is not None
        if not self._batches:
            loading.warn_unbatched(self._source.name)
        return loading.serve(model, packed, self.chat, self._settings, borrowed=True)

    def save(self, folder: Path) -> None:
        with loading.quiet():
            if not self._lora:
                self._save_whole(_view(self._outline), folder)
            elif self._source.base:  # Neither peft nor transformers loads adapters in a chain.
                merged = _view(self.model, torch.float32, copy_to="cpu").merge_and_unload()
                self._save_whole(merged, folder)
            else:
                self.model.save_pretrained(folder, save_embedding_layers=False)
                (folder / "README.md").unlink(missing_ok=True)  # A blank form.
            self.tokenizer.save_pretrained(folder)

    def _save_whole(self, model: Any, folder: Path) -> None:
        # transformers refuses to write some generation settings that it reads.
        model.generation_config = GenerationConfig()  # type: ignore[no-untyped-call]
        model.save_pretrained(folder)
        *_, root = lineage(self._source)
        if original := root.file("generation_config.json"):
            shutil.copyfile(original, folder / original.name)
        else:
            (folder / "generation_config.json").unlink(missing_ok=True)

    def _read(self) -> Any:
        dtype = self.dtype if self._lora else torch.float32
        with loading.quiet():
            model = loading.load_weights(self._source, dtype, plain=True)
        return model.to(self.device).eval()

    def _autocasting(self, model: Any) -> Any:
        """Only the model's own passes are rounded: not the loss, and not the optimiser."""
        if self.dtype != torch.float32:
            for part in (model.base_model, model.get_output_embeddings()):
                part.forward = torch.autocast(self.device.type, self.dtype)(part.forward)
        return model


def _view(module: nn.Module, dtype: torch.dtype | None = None, copy_to: str | None = None) -> Any:
    """New modules and settings around the same weights, frozen. Another dtype takes a copy."""
    weights = {
        id(each): nn.Parameter(
            each.detach().to(copy_to, dtype, copy=copy_to is not None), requires_grad=False
        )
        for each in module.parameters()
    }
    return deepcopy(module, weights)
