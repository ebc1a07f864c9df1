"""The model's side of a spoken conversation: it gets only the sound."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from manyturn.core.calls import Options, Reply
from manyturn.core.interfaces import Model
from manyturn.core.media import media_of
from manyturn.core.messages import TRANSCRIPT, Message


@dataclass(frozen=True, slots=True)
class Listener:
    """Withholds the written words of recordings from a model and its strategies."""

    model: Model

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        if any(type(each.content) is tuple for each in messages):
            # Kept for the episode, or each turn would hash every recording again.
            known = {} if options.session is None else options.session.setdefault(Listener, {})
            messages = tuple(_heard(each, known) for each in messages)
        return await self.model.reply(messages, options)


def _heard(message: Message, known: dict[str, Message]) -> Message:
    if not any(TRANSCRIPT in part for part in media_of(message, "audio")):
        return message
    if message.digest not in known:
        assert isinstance(message.content, tuple)
        parts = ({k: v for k, v in part.items() if k != TRANSCRIPT} for part in message.content)
        known[message.digest] = replace(message, content=tuple(parts))
    return known[message.digest]
