"""The `Env` that says a protocol's user turns aloud. The protocol itself goes on reading words."""

from msgspec.structs import replace

from manyturn.core.calls import Options
from manyturn.core.episodes import Step
from manyturn.core.hashing import derive_seed
from manyturn.core.interfaces import Env, Model
from manyturn.core.media import Part
from manyturn.core.messages import Message


class Spoken:
    """With no `seed`, the voice is one that always says the same words alike."""

    def __init__(self, inner: Env, voice: Model, seed: int | None) -> None:
        self._inner, self._voice, self._seed = inner, voice, seed
        self._utterances = 0

    async def start(self) -> Step:
        return await self._aloud(await self._inner.start())

    async def step(self, reply: Message) -> Step:
        return await self._aloud(await self._inner.step(reply))

    async def close(self) -> None:
        await self._inner.close()

    async def _aloud(self, step: Step) -> Step:
        return replace(step, messages=tuple([await self._message(each) for each in step.messages]))

    async def _message(self, message: Message) -> Message:
        if message.role != "user" or not message.text.strip():
            return message
        whole: Part = {"type": "text", "text": message.text}
        written = message.content if isinstance(message.content, tuple) else (whole,)
        parts: list[Part] = []
        for part in written:
            is_words = part["type"] == "text" and part["text"].strip()
            parts.append(await self._recording(part["text"]) if is_words else part)
        return replace(message, content=tuple(parts))

    async def _recording(self, text: str) -> Part:
        self._utterances += 1
        seed = None if self._seed is None else derive_seed(self._seed, "voice", self._utterances)
        options = Options(seed=seed, purpose="user")
        content = (await self._voice.reply([Message("user", text)], options)).message.content
        assert isinstance(content, tuple)
        return content[0]
