"""A strategy that puts speech recognition in front of a model that reads only text."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from manyturn.context.resources import Resources
from manyturn.context.strategy import Job, Strategy
from manyturn.core.calls import Options, Reply
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Model
from manyturn.core.media import Part, kind_of, media_of
from manyturn.core.messages import Message

_NO_WORDS = "(inaudible)"  # Servers refuse an empty message.


def transcribe(
    inner: Model,
    resources: Resources,
    *,
    model: str = "hf:openai/whisper-small",
    language: Annotated[str, Meta(pattern="^[a-z]{2,3}$")] | None = None,
) -> Model:
    """Replace each recording with its words, as a speech recogniser hears them."""
    recogniser = resources.recogniser(model, language)
    # With no seed, a run has one transcript of a recording, whichever episodes hold it.
    options = Options(temperature=0.0, purpose="helper")

    async def hear(job: Job, key: str, part: Part) -> str:
        if (words := job.memo.get(key)) is None:
            reply = await recogniser.reply([Message("user", (part,))], options)
            job.add_calls(*reply.calls)
            job.memo.put(key, words := reply.message.text.strip() or _NO_WORDS)
        return str(words)

    async def in_writing(job: Job, message: Message) -> Message:
        if not media_of(message, "audio"):
            return message
        assert isinstance(message.content, tuple)
        parts = []
        for part in message.content:
            if kind_of(part) == "audio":
                sound = {"type": "input_audio", "input_audio": part.get("input_audio")}
                part = {"type": "text", "text": await hear(job, digest(sound), sound)}
            parts.append(part)
        written = replace(message, content=tuple(parts))
        only_text = all(part["type"] == "text" for part in parts)
        return replace(written, content=written.text) if only_text else written

    async def act(job: Job) -> Reply:
        return await job.send(tuple([await in_writing(job, each) for each in job.messages]))

    return Strategy(inner, act)
