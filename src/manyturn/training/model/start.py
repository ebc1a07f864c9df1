"""The model that training starts from: found and checked, but not loaded."""

import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

from manyturn.core.errors import InputError, describe, need_extra
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Model
from manyturn.core.registry import Part
from manyturn.core.specs import spec_name
from manyturn.models import MODELS
from manyturn.training.recipe import Recipe

if TYPE_CHECKING:
    from manyturn.models.local.chat import Chat
    from manyturn.models.local.model import LocalModel
    from manyturn.models.local.source import Source

_PACKAGES = ("torch", "transformers", "huggingface_hub", "peft", "accelerate", "safetensors")
_MODEL_FILES = (
    *("*.safetensors", "*model*.bin", "config.json", "adapter_config.json"),
    *("tokenizer*", "chat_template.*"),
)
_SAMPLES, _SAMPLE_BYTES = 1024, 4096


def model_part(spec: str) -> Part[Model]:
    """A recipe's model, whose `hf:` may be left out."""
    if not MODELS.knows(spec):
        return MODELS.find(f"hf:{spec.strip()}")
    if spec_name(spec) != "hf":
        raise InputError(
            f"{spec} cannot be trained, since training needs the weights in this process. Set "
            "model to hf:NAME_OR_FOLDER. To sample from vLLM, also set server.url."
        )
    return MODELS.find(spec)


def starting_model(recipe: Recipe) -> "LocalModel":
    """The recipe's model, or an `InputError` if it cannot be trained as the recipe asks."""
    part = model_part(recipe.model)
    need_extra("Training", "train", *_PACKAGES)
    if (dtype := part.options.get("dtype")) in ("int8", "float16"):
        raise InputError(
            f"A model cannot be trained with dtype={dtype}, which would round its gradients away. "
            "Use auto, float32 or bfloat16."
        )
    if recipe.lora and recipe.train_embeddings:
        raise InputError(
            "LoRA leaves the embeddings as they are, so it cannot go with train_embeddings. "
            "Remove one of the two."
        )
    model = cast("LocalModel", part.build())
    if model.source.sees():
        raise InputError(
            f"{model.source.name} is a vision-language model, and training takes text only. "
            "Name a text model."
        )
    if recipe.server and model.source.base:
        raise InputError(
            f"{model.source.name} is an adapter, and a server cannot put another on top of it. "
            "Merge it into its base, then serve and train the result; or remove server."
        )
    return model


def teacher_model(recipe: Recipe) -> "LocalModel":
    """The model that scores the policy's tokens."""
    spec = recipe.teacher.model or recipe.model
    if MODELS.knows(spec) and spec_name(spec) != "hf":
        raise InputError(
            f"The teacher {spec} cannot score tokens, which takes its weights in this process. "
            "Name an hf: model, or use the recipe self-distill, which needs only its replies."
        )
    if (part := model_part(spec)).options.get("dtype") == "int8":
        raise InputError("A teacher cannot score tokens in int8. Use auto, float32 or bfloat16.")
    return cast("LocalModel", part.build())


def computing_dtype(name: str, device: str) -> str:
    """The format that training computes in, from the options of a model's spec."""
    if name != "auto":
        return name
    import torch

    if device.startswith(("auto", "cuda")) and torch.cuda.is_available():
        major, _ = torch.cuda.get_device_capability(None if device == "auto" else device)
        return "bfloat16" if major >= 8 else "float32"
    return "float32"


def load_chat(source: "Source") -> "Chat":
    """A model's tokenizer and template, without its weights."""
    from manyturn.models.local import loading
    from manyturn.models.local.chat import Chat

    *_, root = lineage(source)
    ends = (root.read("generation_config.json") or root.read("config.json")).get("eos_token_id")
    try:
        with loading.quiet():
            tokenizer = loading.load_tokenizer(source)
    except Exception as error:
        cause = describe(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot load the tokenizer of hf:{source.name} ({cause}). Check its files."
        ) from error
    return Chat(tokenizer, ends if isinstance(ends, list) else [ends])


def window_of(source: "Source") -> int:
    """The most tokens that a model takes."""
    *_, root = lineage(source)
    config = root.read("config.json")
    config = config.get("text_config") or config
    return int(config.get("max_position_embeddings") or config.get("n_positions") or sys.maxsize)


def lineage(source: "Source") -> Iterator["Source"]:
    """A model, then those under it if it is an adapter."""
    yield source
    if source.base:
        yield from lineage(source.base)


def fingerprint(source: "Source") -> str:
    """Tells a model from others by its content, so a copy of it is the same model."""
    return digest([each.commit or _of_folder(Path(each.name)) for each in lineage(source)])


def _of_folder(folder: Path) -> str:
    if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--"):
        return folder.name  # A commit, in the hub's cache.
    paths = sorted({path for pattern in _MODEL_FILES for path in folder.glob(pattern)})
    return digest([(path.name, _of_file(path)) for path in paths if path.is_file()])


def _of_file(path: Path) -> str:
    """Of a large file only evenly spaced pieces, which any fine-tuning changes."""
    size = path.stat().st_size
    content = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
            file.seek(offset)
            content.update(file.read(_SAMPLE_BYTES))
    return content.hexdigest()
