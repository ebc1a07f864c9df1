"""The model in training, and the one thread on which it samples and learns."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from manyturn.core.errors import FatalError, ManyturnError, describe
from manyturn.core.hashing import digest
from manyturn.models.local.memory import give_memory_back, is_out_of_memory
from manyturn.models.local.torch_thread import TorchThread
from manyturn.models.local.worker import Worker
from manyturn.runs.named_models import NamedModel
from manyturn.training.model.start import (
    computing_dtype,
    fingerprint,
    starting_model,
    teacher_model,
)
from manyturn.training.recipe import Recipe
from manyturn.training.scaling.team import Team

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from manyturn.models.local.chat import Chat
    from manyturn.training.model.weights import Weights
    from manyturn.training.packing import Packer, Row

T = TypeVar("T")


@dataclass(slots=True)
class _InMemory:
    weights: "Weights"
    packer: "Packer"
    reference: "Packer | None" = None
    teacher: "Packer | None" = None


class Policy:
    """Making one loads nothing. Call what works on the weights through `run`."""

    def __init__(self, recipe: Recipe, team: Team) -> None:
        start = starting_model(recipe)
        self.source, self._settings = start.source, start.settings
        self._recipe, self._team = recipe, team
        self._start = digest(fingerprint(self.source), recipe.lora)
        self._loaded: _InMemory | None = None
        self._thread = TorchThread()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.close()
        self._loaded = None

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call a function on the policy's thread. While it samples, that is between two tokens."""
        try:
            return await self._thread.run(function, *args)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            cause = ". ".join(describe(error).partition("\n")[0].split(". ")[:2]).rstrip(".")
            raise FatalError(
                f"Training ran out of memory ({cause}). Lower tokens_per_pass or set "
                "checkpoint_activations=true, and resume; or start again with lora=true."
            ) from error

    def check_interrupt(self) -> None:
        """Within `run`, raise if its caller has been cancelled."""
        self._thread.check_interrupt()

    def check_modules(self) -> None:
        """Refuse a name in `lora.modules` that the model lacks. It reads no weights."""
        if not (self._recipe.lora and self._recipe.lora.modules):
            return
        with self._loading():
            from manyturn.models.local.loading import load_outline, quiet
            from manyturn.training.model.lora import target_layers

            with quiet():
                target_layers(load_outline(self.source), self._recipe.lora.modules)

    def dtype(self) -> str:
        """The format that it computes in. It reads no weights."""
        with self._loading():
            return computing_dtype(self._settings.dtype, self._settings.device)

    def load(self) -> None:
        device, dealt = self._settings.device, self._team.device
        if dealt and device in ("auto", dealt.partition(":")[0]):
            device = dealt
        with self._loading():
            self._thread.download(self.source.fetch_weights)
            from manyturn.training.model.weights import Weights

            self.check_interrupt()
            weights = Weights(self._recipe, self.source, self._settings, device)
        is_chained = self._recipe.lora and self.source.base
        if is_chained and weights.dtype.itemsize < 4 and self._team.leads:
            logging.getLogger("manyturn").warning(
                f"{self.source.name} is an adapter, so it and the new one are merged into the "
                "weights, where bfloat16 rounds small changes away. To keep them, add "
                ",dtype=float32 to the model."
            )
        self.check_interrupt()
        self._loaded = _InMemory(weights, self._pack(weights.model))

    def unload(self) -> None:
        if self._loaded:
            self._loaded = None
            give_memory_back()

    @property
    def model(self) -> Any:
        """A transformers model or a `PeftModel`, in evaluation mode so that nothing drops out."""
        return self._memory.weights.model

    @property
    def tokenizer(self) -> Any:
        return self._memory.weights.tokenizer

    @property
    def chat(self) -> "Chat":
        return self._memory.weights.chat

    @property
    def device(self) -> "torch.device":
        return self._memory.weights.device

    @property
    def packer(self) -> "Packer":
        return self._memory.packer

    def parameters(self) -> "dict[str, torch.nn.Parameter]":
        """Those that are trained. Change them in place."""
        return dict(self._memory.weights.trained)

    def version(self) -> str:
        """A hash of the weights as they are now."""
        return digest(self._start, self._memory.weights.checksum())

    @contextmanager
    def reference(self) -> Iterator["Packer"]:
        """The model that training started from, to be read only."""
        memory = self._memory
        if memory.reference is None:
            with self._loading():
                model = memory.weights.starting()
            memory.reference = self._pack(model)
        yield memory.reference

    def teacher(self) -> "Packer":
        """The recipe's teacher, to be read only."""
        if not self._recipe.teacher.model:
            with self.reference() as packer:
                return packer
        memory = self._memory
        if memory.teacher is None:
            teacher = teacher_model(self._recipe)
            with self._loading(teacher.source.name):
                self._thread.download(teacher.source.fetch_weights)
                model = memory.weights.other(teacher.source, teacher.settings.dtype)
            memory.teacher = self._pack(model)
        return memory.teacher

    def logprobs(self, rows: Sequence["Row"]) -> list[list[float]]:
        """Of each row's targets, at temperature 1 and with no gradient."""
        import torch

        targets = [token for row in rows for token in row.ids[row.start :]]
        if not targets:
            return [[] for _ in rows]
        tokens = torch.tensor(targets, device=self.device)

        def head(logits: "Tensor", hidden: "Tensor", at: "Tensor", index: "Tensor") -> "Tensor":
            self.check_interrupt()
            return logits.float().log_softmax(-1)[at, tokens[index], None]

        values = iter(self.packer.read(rows, head)[:, 0].tolist())
        return [list(islice(values, len(row.ids) - row.start)) for row in rows]

    @asynccontextmanager
    async def sampler(self, name: str) -> AsyncIterator[NamedModel]:
        """The local engine on the current weights, which must not change during the block."""
        from manyturn.models.local.model import WorkerModel

        weights = self._memory.weights
        # With the name, since a stored call of another step is not this step's to train on.
        version = digest(await self.run(self.version), str(weights.dtype), name)
        worker = Worker(self.source.name, lambda _: weights.engine(), self._thread)
        try:
            yield NamedModel(name, WorkerModel(name, version, lambda: worker), version)
        finally:
            await asyncio.to_thread(worker.stop)

    def save(self, folder: Path) -> None:
        """Write the model or the adapter, and the tokenizer. Any failure is an `OSError`."""
        try:
            self._memory.weights.save(folder)
        except (OSError, AssertionError):
            raise
        except Exception as error:  # safetensors and tokenizers report a full disk in their way.
            raise OSError(None, describe(error)) from error

    @property
    def _memory(self) -> _InMemory:
        assert self._loaded, "The policy is not loaded."
        return self._loaded

    def _pack(self, model: Any) -> "Packer":
        from manyturn.training.packing import Packer

        return Packer(
            model,
            tokens_per_pass=self._recipe.tokens_per_pass,
            checkpoint_activations=self._recipe.checkpoint_activations,
        )

    @contextmanager
    def _loading(self, name: str = "") -> Iterator[None]:
        try:
            yield
        except ManyturnError:
            raise
        except Exception as error:
            cause = describe(error).partition("\n")[0].rstrip(".")
            raise FatalError(
                f"Cannot load hf:{name or self.source.name} for training ({cause}). Check its "
                "files and the free memory; LoRA needs less than full weights."
            ) from error
