"""Speech recognisers, each as a `Model`, so that a run stores their transcripts like any reply.

The one message holds one recording, and the reply is its words.
"""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from manyturn.core.calls import Options, Reply, Usage
from manyturn.core.errors import InputError, ModelError
from manyturn.core.interfaces import Model
from manyturn.core.media import check_audio, data_of, media_of
from manyturn.core.messages import Message
from manyturn.core.specs import parse_spec
from manyturn.core.usercode import ask_user_code, load_user_code
from manyturn.models import load_openai_style

if TYPE_CHECKING:
    from manyturn.models.http.model import HttpModel


def load_recogniser(spec: str, language: str | None) -> Model:
    """Whisper as `hf:NAME`, a function as `py:FILE:FUNCTION`, or an OpenAI-style model spec."""
    parsed = parse_spec(spec)
    if parsed.target and not parsed.options:
        if parsed.name == "hf":
            from manyturn.models.local.whisper import Whisper

            return Whisper(parsed.target, language)
        if parsed.name == "py":
            return _Function(parsed.target)
    if chat := load_openai_style(spec):
        return _Served(chat, language)
    raise InputError(
        f"{spec!r} cannot transcribe. Write hf:openai/whisper-tiny, openai:whisper-1, "
        "openai:MODEL@URL or py:FILE:FUNCTION."
    )


class Recogniser(ABC):
    name: str
    cost_usd: float | None = None

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        started = time.perf_counter()
        words = await self.words(data_of(media_of(messages[-1], "audio")[0]))
        return Reply.of_call(
            *(messages, options, Message("assistant", words.strip())),
            model=self.name,
            usage=Usage(0, 0, cost_usd=self.cost_usd),
            latency_s=time.perf_counter() - started,
        )

    @abstractmethod
    async def words(self, data: bytes) -> str:
        """What is said in the bytes of a sound file."""


class _Function(Recogniser):
    def __init__(self, target: str) -> None:
        code = load_user_code(target)
        self.name, self._function = f"py:{target}", code.value
        self.identity = f"recogniser:py:{code.revision}"

    async def words(self, data: bytes) -> str:
        words = await ask_user_code(self.name, self._function, data)
        if not isinstance(words, str):
            raise ModelError(f"{self.name} returned {words!r:.60}. Return the words, as text.")
        return words


class _Served(Recogniser):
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
            b"".join([*form, f"--{self._boundary}--\r\n".encode()]),
            lambda answer: answer.read_json(),
        )
        if not isinstance(words := body.get("text"), str):
            raise ModelError(f"{self.name} did not answer with a transcript.")
        return words

    async def close(self) -> None:
        await self._transport.close()
