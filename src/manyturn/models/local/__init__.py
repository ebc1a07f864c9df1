"""The in-process engine behind `hf:`. Importing this loads neither torch nor transformers."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from manyturn.core.errors import InputError, need_extra
from manyturn.core.interfaces import Model

CHOICES_FIELD = "manyturn_choices"
"""In `Options.extra`, texts to weigh; in the reply's `extra`, the probability of each."""
FOLLOW_FIELD = "manyturn_follow"
"""In `Options.extra`, the token ids that the reply must have, for their log-probabilities."""


def hf(
    target: str,
    /,
    *,
    device: str = "auto",
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8"] = "auto",
    batch: Annotated[int, Meta(ge=1)] = 64,
    cache_gb: Annotated[float, Meta(gt=0, le=1e6)] | None = None,
    tiles: bool = True,
) -> Model:
    """A Hugging Face chat model or adapter, run in this process: hf:NAME_OR_FOLDER."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        raise InputError(f"hf cannot take device={device}. Use auto, cpu, mps, cuda or cuda:N.")
    need_extra(f"hf:{target}", "local", "torch", "transformers", "huggingface_hub", "peft")

    from manyturn.models.local.model import LocalModel
    from manyturn.models.local.source import locate
    from manyturn.models.local.worker import Settings

    return LocalModel(locate(target), Settings(device, dtype, batch, cache_gb, tiles))
