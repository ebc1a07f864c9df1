"""Programs that turn words into sound."""

import asyncio
import contextlib
import json
import re
import shutil
import subprocess
import threading
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from manyturn.core.errors import FatalError, InputError, ModelError, describe, need_extra, suggest
from manyturn.core.hashing import digest
from manyturn.core.usercode import ask_user_code, load_user_code
from manyturn.speech.sound import Samples, decode, resample

_ESPEAK_NAME = re.compile(r"[A-Za-z][\w-]*(\+\w+)?")
_PIPER_NAME = re.compile(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)")
_PIPER_VOICES = "rhasspy/piper-voices"
# Both engines read [[...]] as phonemes, and espeak-ng takes a control character for a command.
_MARKUP = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]|\[(?=\[)")
_CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro"}
_AMOUNT = re.compile(r"(?<!\w)([$£€])(\d+(?:[.,]\d+)*+(?: (?:thousand|[mb]illion))?)\b")


class Engine(Protocol):
    identity: str
    """Changes whenever the sound would."""

    async def say(self, text: str) -> Samples: ...


class Espeak:
    def __init__(self, name: str) -> None:
        if (program := shutil.which("espeak-ng")) is None:
            raise InputError(
                "The voice espeak needs the program espeak-ng. Install it, as with: "
                "apt-get install espeak-ng"
            )
        self._language = name
        self._command = [program, "-v", name, "-b", "1", "--stdin", "--stdout"]
        if not _ESPEAK_NAME.fullmatch(name) or _run(self._command).returncode:
            rows = _run([program, "--voices"]).stdout.decode(errors="replace").splitlines()[1:]
            known = {row.split()[1] for row in rows if row.strip()}
            raise InputError(f"espeak-ng has no voice {name!r}. {suggest(name, known)}")
        version = _run([program, "--version"]).stdout.partition(b"Data at")[0]
        self.identity = f"espeak:{name}:{version.decode(errors='replace').strip()}"

    async def say(self, text: str) -> Samples:
        done = await asyncio.to_thread(_run, self._command, f"{_plain(text, self._language)}\n")
        if done.returncode:
            raise ModelError(f"espeak-ng failed: {done.stderr.decode(errors='replace')[:200]}")
        return decode(done.stdout) if done.stdout else np.zeros(0, np.float32)


def _run(command: list[str], text: str = "") -> "subprocess.CompletedProcess[bytes]":
    return subprocess.run(command, input=text.encode(), capture_output=True, check=False)


def _plain(text: str, language: str) -> str:
    if language.startswith("en"):  # Both would say "dollar twenty-five".
        text = _AMOUNT.sub(lambda x: f"{x[2]} {_CURRENCIES[x[1]]}{'s' * (x[2] != '1')}", text)
    return _MARKUP.sub(" ", text)


class Piper:
    def __init__(self, name: str) -> None:
        need_extra("The voice piper", "piper", "piper", "huggingface_hub")
        self._weights, self._settings = _piper_files(name)
        stat = self._weights.stat()
        on_hub = self._weights.is_symlink() and self._weights.readlink().name
        self.identity = f"piper:{on_hub or digest(stat.st_size, stat.st_mtime_ns)}"
        self._voice: Any = None
        self._lock = threading.Lock()

    async def say(self, text: str) -> Samples:
        return await asyncio.to_thread(self._synthesise, text)

    def _synthesise(self, text: str) -> Samples:
        from piper import SynthesisConfig

        with self._lock:
            voice = self._voice = self._voice or self._load()
        # The network's own randomness takes no seed, so it is turned off.
        steady = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
        pause = np.zeros(voice.config.sample_rate // 5, np.float32)
        text = _plain(text, voice.config.espeak_voice)
        sentences = (each.audio_float_array for each in voice.synthesize(text, steady))
        pieces = [piece for sentence in sentences for piece in (sentence, pause)]
        return resample(np.concatenate(pieces or [pause]), voice.config.sample_rate)

    def _load(self) -> Any:
        import onnxruntime
        from piper import PiperConfig, PiperVoice

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Turns are rendered side by side instead.
        try:
            config = PiperConfig.from_dict(json.loads(self._settings.read_bytes()))
            session = onnxruntime.InferenceSession(
                str(self._weights), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:
            raise FatalError(
                f"{self._weights} is not a Piper voice ({describe(error)}). Fetch it again."
            ) from error
        return PiperVoice(session, config)


def _piper_files(name: str) -> tuple[Path, Path]:
    weights = Path(name).expanduser()
    if weights.is_file() and (settings := Path(f"{weights}.json")).is_file():
        return weights, settings
    if parts := _PIPER_NAME.fullmatch(name):
        from huggingface_hub import errors, hf_hub_download

        path = f"{parts[2]}/{parts[1]}/{parts[3]}/{parts[4]}/{name}.onnx"
        with contextlib.suppress(errors.EntryNotFoundError, OSError):
            settings = Path(hf_hub_download(_PIPER_VOICES, f"{path}.json"))
            return Path(hf_hub_download(_PIPER_VOICES, path)), settings
    raise InputError(
        f"The Piper voice {name!r} was not found. Name one of {_PIPER_VOICES} on the Hugging Face "
        "hub, such as en_US-ljspeech-medium, or a file NAME.onnx with NAME.onnx.json beside it."
    )


class Function:
    def __init__(self, target: str) -> None:
        code = load_user_code(target)
        if not callable(code.value):
            raise InputError(f"py:{target} is not a function. Name one from text to a sound file.")
        self.identity = f"py:{code.revision}"
        self._name, self._function = f"py:{target}", code.value

    async def say(self, text: str) -> Samples:
        data = await ask_user_code(self._name, self._function, text)
        if not isinstance(data, bytes | bytearray):
            raise ModelError(f"{self._name} returned {data!r:.60}. Return a sound file's bytes.")
        return decode(bytes(data))
