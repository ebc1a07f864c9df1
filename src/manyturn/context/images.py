"""Strategies that choose which images the model sees, and where."""

from collections import Counter

from msgspec.structs import replace

from manyturn.context.chat import Chat, History, flat, note
from manyturn.context.reading import clipped, words_of
from manyturn.context.search import nearest, terms
from manyturn.context.strategy import Count, Positive, rewriting
from manyturn.core.interfaces import Model
from manyturn.core.media import kind_of, kinds_in, media_of, parts_of
from manyturn.core.messages import Message

_CAPTION_TOKENS = 50
_HIDDEN = {"type": "text", "text": "[Old image hidden.]"}


def reattach(inner: Model, *, top: Positive = 1) -> Model:
    """Show again, beside the newest request, the earlier images whose words are nearest to it."""

    def rewrite(chat: Chat) -> History | None:
        shown = [message for message in flat(chat.past) if media_of(message, "image")]
        if not shown or "image" in kinds_in(chat.request):
            return None
        asked = set(terms(words_of(chat.request)))
        shared = [asked.intersection(terms(message.text)) for message in shown]
        holders = Counter(term for each in shared for term in each)
        # Length does not count, so a correction that names the same things beats what it corrects.
        scores = [sum(1 / holders[term] for term in sorted(each)) for each in shared]
        again = (each for at in sorted(nearest(scores, top)) for each in _again(shown[at]))
        return chat.rebuilt([*flat(chat.past), *again, *chat.request])

    return rewriting(inner, rewrite)


def _again(message: Message) -> History:
    images = Message("user", media_of(message, "image"))
    if not message.text:
        return (images,)
    return images, note(f"(Sent earlier with: {clipped(message.text, _CAPTION_TOKENS)})")


def recent_images(inner: Model, *, keep: Count = 3) -> Model:
    """Hide all but the latest `keep` images. One that the model has yet to see always stays."""

    def rewrite(chat: Chat) -> History | None:
        before = [*flat(chat.past), *chat.request]
        messages = [*before, *chat.loop]
        replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
        surplus = sum(len(media_of(message, "image")) for message in messages) - keep
        if surplus <= 0 or not replies:
            return None
        for at, message in enumerate(messages[: replies[-1]]):
            parts = list(parts_of(message))
            if old := [i for i, part in enumerate(parts) if kind_of(part) == "image"][:surplus]:
                content = tuple(_HIDDEN if i in old else part for i, part in enumerate(parts))
                messages[at], surplus = replace(message, content=content), surplus - len(old)
        return chat.rebuilt(messages[: len(before)], tuple(messages[len(before) :]))

    return rewriting(inner, rewrite)
