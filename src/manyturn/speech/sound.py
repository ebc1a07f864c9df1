"""Sound as samples: one channel at `RATE`, from -1 to 1."""

import io
from math import gcd
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from manyturn.core.errors import InputError, missing_extra

Samples: TypeAlias = NDArray[np.float32]

RATE = 16_000
MAX_HEARD_S = 3600
MAX_RATE = 384_000

_BLOCK = 2**18


def soundfile() -> Any:
    try:
        import soundfile
    except ImportError as error:
        raise missing_extra("Sound", "speech", error) from error
    return soundfile


def decode(data: bytes) -> Samples:
    """The bytes of a WAV, MP3, FLAC or Ogg file. Channels are mixed."""
    library, blocks, frames = soundfile(), [np.zeros(0, np.float32)], 0
    try:
        with library.SoundFile(io.BytesIO(data)) as file:
            rate = checked_rate(file.samplerate)
            # By blocks, since a header may promise any length.
            while len(block := file.read(_BLOCK // file.channels, "float32", always_2d=True)):
                if (frames := frames + len(block)) > MAX_HEARD_S * rate:
                    raise InputError(f"A recording may last {MAX_HEARD_S // 60} minutes. Split it.")
                blocks.append(block.mean(axis=1))
    except library.SoundFileError as error:
        raise unreadable(error) from error
    return resample(np.nan_to_num(np.concatenate(blocks)), rate)


def unreadable(error: Exception) -> InputError:
    cause = str(getattr(error, "error_string", error)).rstrip(".")
    return InputError(f"The sound cannot be read ({cause}). Save it as WAV, MP3, FLAC or Ogg.")


def checked_rate(rate: int) -> int:
    if not 4000 <= rate <= MAX_RATE:
        raise InputError(f"The sound has {rate:,} samples a second. Save it with 8,000 to 384,000.")
    return rate


def resample(samples: Samples, rate: int) -> Samples:
    if rate == RATE or not len(samples):
        return samples
    from scipy.signal import resample_poly

    common = gcd(rate, RATE)
    return np.asarray(resample_poly(samples, RATE // common, rate // common), np.float32)


def as_wav(samples: Samples) -> bytes:
    """With 16 bits a sample. What is too loud is turned down, not clipped."""
    file, peak = io.BytesIO(), float(np.abs(samples).max(initial=1.0))
    soundfile().write(file, samples / peak, RATE, "PCM_16", format="WAV")
    return file.getvalue()


def with_noise(samples: Samples, snr_db: float, rng: np.random.Generator) -> Samples:
    """Add white noise, `snr_db` below the speech. Pauses do not count towards its level."""
    power = speech_power(samples) / 10 ** (snr_db / 10)
    return (samples + rng.normal(0, np.sqrt(power), len(samples))).astype(np.float32)


def speech_power(samples: Samples) -> float:
    """The mean square of those 20 ms frames that are within 30 dB of the loudest."""
    width = RATE // 50
    frames = np.square(np.pad(samples, (0, width - len(samples) % width))).reshape(-1, width)
    powers = frames.mean(axis=1)
    return float(powers[powers >= powers.max() / 1000].mean())
