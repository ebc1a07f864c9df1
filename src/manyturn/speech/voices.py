"""Voices, each as a `Model`, so that a run stores a spoken turn once and never renders it again.

The one message holds the written words, and the reply the recording, with what was said.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Annotated, TypeAlias

import numpy as np
from msgspec import Meta

from manyturn.core.calls import Options, Reply, Usage
from manyturn.core.errors import ModelError
from manyturn.core.hashing import digest
from manyturn.core.media import audio_part
from manyturn.core.messages import TRANSCRIPT, Message
from manyturn.core.registry import Registry
from manyturn.speech import disfluency, sound
from manyturn.speech.engines import Engine, Espeak, Function, Piper

MAX_SPOKEN_CHARS = 6000

Chance: TypeAlias = Annotated[float, Meta(ge=0, le=1)]
Decibels: TypeAlias = Annotated[float, Meta(ge=-30, le=100)]

_BULLET = re.compile(r"^[ \t]*(?:[-*•]|#+)[ \t]+", re.MULTILINE)
_UNENDED_LINE = re.compile(r"(?<=\w)[ \t]*\n")


@dataclass(frozen=True, slots=True)
class Voice:
    engine: Engine
    snr_db: float | None
    hesitations: float
    corrections: float

    def __post_init__(self) -> None:
        sound.soundfile()  # So that a missing extra is told before anything is spent.

    @property
    def identity(self) -> str:
        return digest(self.engine.identity, self.snr_db, self.hesitations, self.corrections)

    @property
    def varies(self) -> bool:
        """Whether the seed matters."""
        return self.snr_db is not None or bool(self.hesitations or self.corrections)

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        written = messages[-1].text
        if len(written) > MAX_SPOKEN_CHARS:
            raise ModelError(
                f"A spoken turn may have {MAX_SPOKEN_CHARS:,} characters, and this one has "
                f"{len(written):,}. Move what would not be said aloud into the task's `system`."
            )
        rng = Random(options.seed)
        said = " ".join(_UNENDED_LINE.sub(".\n", _BULLET.sub("", written)).split())
        said = disfluency.with_corrections(said, self.corrections, rng)
        said = disfluency.with_hesitations(said, self.hesitations, rng)
        samples = await self.engine.say(said)
        if self.snr_db is not None:
            samples = sound.with_noise(samples, self.snr_db, np.random.default_rng(options.seed))
        part = audio_part(sound.as_wav(samples)) | {TRANSCRIPT: said}
        return Reply.of_call(messages, options, Message("user", (part,)), usage=Usage(0, 0))


def espeak(
    name: str = "en-us",
    /,
    *,
    snr_db: Decibels | None = None,
    hesitations: Chance = 0.0,
    corrections: Chance = 0.0,
) -> Voice:
    """A fast, robotic voice of the program espeak-ng, as espeak or espeak:en-gb."""
    return Voice(Espeak(name), snr_db, hesitations, corrections)


def piper(
    name: str = "en_US-ljspeech-medium",
    /,
    *,
    snr_db: Decibels | None = None,
    hesitations: Chance = 0.0,
    corrections: Chance = 0.0,
) -> Voice:
    """A neural voice, as piper, piper:en_US-john-medium or piper:FILE.onnx."""
    return Voice(Piper(name), snr_db, hesitations, corrections)


def function(
    target: str,
    /,
    *,
    snr_db: Decibels | None = None,
    hesitations: Chance = 0.0,
    corrections: Chance = 0.0,
) -> Voice:
    """Your own, as py:FILE:FUNCTION. It takes text and returns the bytes of a sound file."""
    return Voice(Function(target), snr_db, hesitations, corrections)


def none() -> None:
    """The user writes, as without --speak."""


VOICES: Registry[Voice | None] = Registry(
    "voices", {"none": none, "espeak": espeak, "piper": piper, "py": function}
)
