"""Whisper on this machine, as a recogniser."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING, Any

from manyturn.core.errors import InputError, need_extra, suggest
from manyturn.models.recognisers import Recogniser

if TYPE_CHECKING:
    from manyturn.models.local.torch_thread import TorchThread
    from manyturn.speech.sound import Samples

_WINDOW_S, _LAST_S = 30, 8
_TOKENS_A_SECOND = 12  # Twice fast speech. It ends the loops that noise can set off.
_SILENT_PEAK = 1e-4


class Whisper(Recogniser):
    cost_usd = 0.0

    def __init__(self, name: str, language: str | None) -> None:
        need_extra(f"hf:{name}", "local", "torch", "transformers")
        need_extra(f"hf:{name}", "speech", "soundfile")
        from manyturn.models.local.pretrained import Pretrained
        from manyturn.models.local.source import find

        self._source = find(name)
        if self._source.read("config.json").get("model_type") != "whisper":
            raise InputError(f"hf:{name} is not Whisper. Name one such as hf:openai/whisper-tiny.")
        listed = self._source.read("generation_config.json").get("lang_to_id") or ()
        languages = [token.strip("<|>") for token in listed]
        if language and language not in (known := languages or ["en"]):
            raise InputError(f"hf:{name} has no language {language!r}. {suggest(language, known)}")
        self._settings = {"language": language, "task": "transcribe"} if languages else {}
        self.name = self._source.name
        self.identity = f"recogniser:whisper:{self._source.revision()}:{language}"
        # Not left to its thread: the chat model's may do the same at once, and then one fails.
        import_module("manyturn.models.local.loading")
        import_module("transformers.models.whisper.modeling_whisper")
        classes = "WhisperProcessor", "WhisperForConditionalGeneration"
        self._pretrained = Pretrained(
            self._source, *classes, verb="transcribe", noun="model", float32=True
        )

    async def words(self, data: bytes) -> str:
        from manyturn.speech.sound import decode

        samples = await asyncio.to_thread(decode, data)
        # Whisper would make words up for silence.
        loud = [each for each in windows(samples) if abs(each).max(initial=0) >= _SILENT_PEAK]
        # A job a window, so that a long recording does not hold up the others.
        heard = [await self._pretrained.run(self._hear, each) for each in loud]
        return " ".join(filter(None, heard))

    async def close(self) -> None:
        self._pretrained.close()

    def _hear(self, thread: "TorchThread", processor: Any, model: Any, samples: "Samples") -> str:
        import torch

        from manyturn.speech.sound import RATE

        inputs = processor(samples, sampling_rate=RATE, return_tensors="pt").input_features
        with torch.inference_mode():
            ids = model.generate(
                inputs.to(model.device, model.dtype),
                max_new_tokens=16 + _TOKENS_A_SECOND * len(samples) // RATE,
                do_sample=False,
                return_timestamps=True,  # Without, it may stop for good after the first sentence.
                **self._settings,
            )
            return str(processor.batch_decode(ids, skip_special_tokens=True)[0]).strip()


def windows(samples: "Samples") -> list["Samples"]:
    """Pieces as long as Whisper hears, each cut at the quietest moment of its last seconds."""
    from manyturn.speech.sound import RATE

    pieces, step = [], RATE // 10
    while len(samples) > _WINDOW_S * RATE:
        start = (_WINDOW_S - _LAST_S) * RATE
        energies = (samples[start : _WINDOW_S * RATE] ** 2).reshape(-1, step).sum(axis=1)
        cut = start + int(energies.argmin()) * step + step // 2
        pieces.append(samples[:cut])
        samples = samples[cut:]
    return [*pieces, samples]
