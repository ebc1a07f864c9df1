"""Speech recognisers, each as a `Model`, so that a run stores their transcripts like any reply.

The one message holds one recording, and the reply is its words.
"""

import asyncio
import time
import uuid
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from manyturn.core.calls import Options, Reply, Usage
from manyturn.core.errors import (
    FatalError,
    InputError,
    ModelError,
    describe,
    need_extra,
    suggest,
)
from manyturn.core.interfaces import Model
from manyturn.core.media import check_audio, data_of, media_of
from manyturn.core.messages import Json, Message
from manyturn.core.specs import parse_spec
from manyturn.core.usercode import call_user_code, describe_user_error, load_user_code
from manyturn.models import load_model

if TYPE_CHECKING:
    from manyturn.models.http.answer import Answer
    from manyturn.models.http.model import HttpModel
    from manyturn.models.local.torch_thread import TorchThread
    from manyturn.speech.sound import Samples

_WINDOW_S, _LAST_S = 30, 8
_TOKENS_A_SECOND = 12  # Twice fast speech. It ends the loops that noise can set off.
_SILENT_PEAK = 1e-4


def load_recogniser(spec: str, language: str | None) -> Model:
    """Whisper as `hf:NAME`, a function as `py:FILE:FUNCTION`, or an OpenAI-style model spec."""
    from manyturn.models.http.model import HttpModel

    parsed = parse_spec(spec)
    if parsed.target and not parsed.options:
        if parsed.name == "hf":
            return _Whisper(parsed.target, language)
        if parsed.name == "py":
            return _Function(parsed.target)
    chat = load_model(spec) if parsed.target and parsed.name not in ("hf", "py") else None
    if isinstance(chat, HttpModel) and chat.wire.name == "openai":
        return _Served(chat, language)
    raise InputError(
        f"{spec!r} cannot transcribe. Write hf:openai/whisper-tiny, openai:whisper-1, "
        "openai:MODEL@URL or py:FILE:FUNCTION."
    )


class _Recogniser:
    name: str

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        started = time.perf_counter()
        words = await self.words(data_of(media_of(messages[-1], "audio")[0]))
        return Reply.of_call(
            *(messages, options, Message("assistant", words.strip())),
            model=self.name,
            usage=Usage(0, 0, cost_usd=0.0 if isinstance(self, _Whisper) else None),
            latency_s=time.perf_counter() - started,
        )

    async def words(self, data: bytes) -> str:
        raise NotImplementedError


class _Function(_Recogniser):
    def __init__(self, target: str) -> None:
        code = load_user_code(target)
        self.name, self._function = f"py:{target}", code.value
        self.identity = f"recogniser:py:{code.revision}"

    async def words(self, data: bytes) -> str:
        try:
            words = await call_user_code(self._function, data)
        except Exception as error:
            raise ModelError(f"{self.name} raised {describe_user_error(error)}") from error
        if not isinstance(words, str):
            raise ModelError(f"{self.name} returned {words!r:.60}. Return the words, as text.")
        return words


class _Served(_Recogniser):
    def __init__(self, chat: "HttpModel", language: str | None) -> None:
        self.name = chat.name
        self.identity = f"recogniser:{chat.identity}:{language}"
        self._fields = {"model": chat.name} | ({"language": language} if language else {})
        self._boundary = uuid.uuid4().hex
        form = f"multipart/form-data; boundary={self._boundary}"
        self._transport = chat.transport.beside("audio/transcriptions", {"content-type": form})

    async def words(self, data: bytes) -> str:
        def field(name: str, value: bytes, more: str = "") -> bytes:
            head = f'--{self._boundary}\r\nContent-Disposition: form-data; name="{name}"{more}'
            return b"%b\r\n\r\n%b\r\n" % (head.encode(), value)

        kind = check_audio(data)
        form = [field(name, value.encode()) for name, value in self._fields.items()]
        form += [field("file", data, f'; filename="turn.{kind}"\r\nContent-Type: audio/{kind}')]
        body = await self._transport.post(
            b"".join([*form, f"--{self._boundary}--\r\n".encode()]), _read
        )
        if not isinstance(words := body.get("text"), str):
            raise ModelError(f"{self.name} did not answer with a transcript.")
        return words

    async def close(self) -> None:
        await self._transport.close()


async def _read(answer: "Answer") -> dict[str, Json]:
    return answer.decode(await answer.read())


class _Whisper(_Recogniser):
    def __init__(self, name: str, language: str | None) -> None:
        need_extra(f"hf:{name}", "local", "torch", "transformers")
        need_extra(f"hf:{name}", "speech", "soundfile")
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
        self._thread: TorchThread | None = None
        self._loaded: tuple[Any, Any] | None = None

    async def words(self, data: bytes) -> str:
        from manyturn.models.local.torch_thread import TorchThread
        from manyturn.speech.sound import decode

        samples = await asyncio.to_thread(decode, data)
        thread = self._thread = self._thread or TorchThread()
        # A job a window, so that a long recording does not hold up the others.
        heard = [await thread.run(self._hear, thread, each) for each in windows(samples)]
        return " ".join(filter(None, heard))

    async def close(self) -> None:
        if self._thread:
            self._thread.close()
        self._thread = self._loaded = None

    def _hear(self, thread: "TorchThread", samples: "Samples") -> str:
        if abs(samples).max(initial=0) < _SILENT_PEAK:  # Whisper would make words up.
            return ""
        processor, model = self._loaded = self._loaded or self._load(thread)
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

    def _load(self, thread: "TorchThread") -> tuple[Any, Any]:
        thread.download(self._source.fetch_weights)
        import torch
        from transformers import WhisperForConditionalGeneration, WhisperProcessor

        from manyturn.models.local.loading import quiet

        settings: dict[str, Any] = {"revision": self._source.commit}
        try:
            with quiet():
                processor = WhisperProcessor.from_pretrained(self.name, **settings)
                model: Any = WhisperForConditionalGeneration.from_pretrained(self.name, **settings)
            on_gpu = torch.cuda.is_available()
            return processor, (model.to("cuda") if on_gpu else model.float()).eval()
        except Exception as error:
            raise FatalError(
                f"Cannot transcribe with hf:{self.name} ({describe(error)}). Name another model."
            ) from error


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
