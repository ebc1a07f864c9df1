"""Loads a model onto a device, and gives it the fastest engine that serves it."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from logging import getLogger
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
)
from transformers.utils import logging

from manyturn.core.pixels import need_pillow
from manyturn.models.local.chat import Chat
from manyturn.models.local.engines import BatchEngine, PlainEngine
from manyturn.models.local.linear import has_bfloat16, has_int8, speed_up
from manyturn.models.local.packed import PackedModel
from manyturn.models.local.source import Source
from manyturn.models.local.vision import Encoder, VisionChat
from manyturn.models.local.weighing import begin
from manyturn.models.local.worker import Loaded, Settings

LARGE_WEIGHTS = 1e9


def load(source: Source, settings: Settings) -> Loaded:
    device = choose_device(settings.device)
    if settings.dtype == "int8" and device.type != "cpu":
        raise ValueError("dtype=int8 needs device=cpu")
    with quiet():
        processor = _load_processor(source, settings) if source.sees() else None
        tokenizer = processor.tokenizer if processor else load_tokenizer(source)
        model = load_weights(source, choose_dtype(settings.dtype, device, source)).to(device).eval()
    with torch.inference_mode():
        packed = PackedModel.adopt(model)
    if packed is None:
        if settings.dtype == "int8":
            raise ValueError("dtype=int8 needs a model that can be batched")
        warn_unbatched(source.name)
    if processor:  # Only the language model's attention is ours.
        model.set_attn_implementation({"vision_config": "sdpa"})
    return serve(model, packed, make_chat(tokenizer, model, processor), settings)


def _load_processor(source: Source, settings: Settings) -> Any:
    need_pillow(f"hf:{source.name}")
    owner = source
    while owner.base:
        owner = owner.base
    processor = AutoProcessor.from_pretrained(  # type: ignore[no-untyped-call]
        owner.name, revision=owner.commit, trust_remote_code=False
    )
    processor.tokenizer.chat_template = processor.chat_template or processor.tokenizer.chat_template
    if not settings.tiles and hasattr(processor.image_processor, "do_image_splitting"):
        processor.image_processor.do_image_splitting = False
    return processor


def _model_class(source: Source) -> Any:
    return AutoModelForImageTextToText if source.sees() else AutoModelForCausalLM


def serve(
    model: Any,
    packed: PackedModel | None,
    chat: Chat,
    settings: Settings,
    *,
    borrowed: bool = False,
) -> Loaded:
    """An engine for a model in memory. It changes the modules, but writes to no weight."""
    prepare = partial(
        begin,
        chat=chat,
        window=getattr(model.config.get_text_config(), "max_position_embeddings", 0) or sys.maxsize,
        vocabulary=len(model.get_input_embeddings().weight),
    )
    if packed is None:
        return Loaded(PlainEngine(model), prepare)
    if model.device.type == "cpu":
        speed_up(model, int8=settings.dtype == "int8", borrowed=borrowed)
    room = settings.cache_gb * 1e9 if settings.cache_gb else _default_cache_bytes(model.device)
    return Loaded(BatchEngine(packed, settings.batch, room), prepare)


@cache
def warn_unbatched(name: str) -> None:
    """Once for each model, however often it is loaded."""
    getLogger("manyturn").warning(
        f"hf:{name} cannot be batched, so it gives one reply at a time. "
        "For speed, serve it with vLLM or llama.cpp."
    )


def load_tokenizer(source: Source) -> Any:
    owner = source.with_template()
    return AutoTokenizer.from_pretrained(owner.name, revision=owner.commit, trust_remote_code=False)


def make_chat(tokenizer: Any, model: Any, processor: Any = None) -> Chat:
    ends = model.generation_config.eos_token_id
    ends = ends if isinstance(ends, list) else [ends]
    if processor:
        return VisionChat(tokenizer, ends, Encoder(model, processor))
    return Chat(tokenizer, ends)


def choose_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        name = next((kind for kind in present if present[kind]), "cpu")
    elif not present.get(name.partition(":")[0], True):
        raise RuntimeError(f"torch finds no {name} device; use device=cpu")
    return torch.device(name)


def choose_dtype(name: str, device: torch.device, source: Source) -> Any:
    """On a CPU, `auto` is exact float32, unless bfloat16 is fast and there is much to save."""
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    is_fast = {"bfloat16": has_bfloat16, "int8": has_int8}.get(name)
    if is_fast and device.type == "cpu" and is_x86 and not is_fast():
        getLogger("manyturn").warning(
            f"This CPU has no {name} instructions, so dtype=float32 would be several times faster."
        )
    if name not in ("auto", "int8"):
        return getattr(torch, name)
    if device.type != "cpu":
        return "auto"
    saves_much = name == "auto" and has_bfloat16() and _is_large_bfloat16(source)
    return torch.bfloat16 if saves_much else torch.float32


def _is_large_bfloat16(source: Source) -> bool:
    model = load_outline(source)
    return bool(model.dtype == torch.bfloat16 and model.num_parameters() >= LARGE_WEIGHTS)


def load_outline(source: Source) -> Any:
    """The model's modules without their weights. For an adapter, those of the model under it."""
    if source.base:
        return load_outline(source.base)
    config = AutoConfig.from_pretrained(
        source.name, revision=source.commit, trust_remote_code=False
    )
    with torch.device("meta"):
        return _model_class(source).from_config(config, trust_remote_code=False)


def load_weights(source: Source, dtype: Any, *, plain: bool = False) -> Any:
    """A model on the CPU, with any adapter merged into it.

    Merging LoRA into 16 bits rounds small changes away, so it stays apart unless `plain`.
    """
    if source.base:
        from peft import PeftModel

        base = load_weights(source.base, dtype, plain=True)
        adapted = PeftModel.from_pretrained(base, source.name, revision=source.commit)
        # Variants of LoRA are slow apart, or need the wrapper.
        is_lora = adapted.active_peft_config.peft_type == "LORA" and not any(
            getattr(each, "lora_variant", None) for each in base.modules()
        )
        apart = is_lora and not plain and base.dtype != torch.float32
        return base if apart else adapted.merge_and_unload()
    loaded: Any = _model_class(source).from_pretrained(
        source.name,
        revision=source.commit,
        dtype=dtype,
        trust_remote_code=False,
        output_loading_info=True,
    )
    model, report = loaded
    if missing := report["missing_keys"]:  # transformers would fill them with random numbers.
        raise ValueError(f"its files lack {len(missing)} weights, such as {min(missing)}")
    return model


_ONE_LOAD = threading.RLock()


@contextmanager
def quiet() -> Iterator[None]:
    """Silence transformers' advice for good, and its progress bars while it loads.

    Loads take turns, since each patches torch and transformers for the whole process.
    """
    library: Any = logging
    if "TRANSFORMERS_VERBOSITY" not in os.environ:
        library.set_verbosity_error()
    with _ONE_LOAD:
        had_bars = library.is_progress_bar_enabled()
        library.disable_progress_bar()
        try:
            yield
        finally:
            if had_bars:
                library.enable_progress_bar()


def _default_cache_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.empty_cache()  # What an update has freed would not count as free.
        return torch.cuda.mem_get_info(device)[0] / 2
    sizes = []
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ValueError, OSError):  # A container's limit.
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return min(sizes, default=8e9) / 4
