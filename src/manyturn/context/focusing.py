"""Merging only where the user was still explaining, and made no use of the reply."""

from collections.abc import Iterator

from manyturn.context.chat import Chat, History, joined
from manyturn.context.reading import words_of
from manyturn.context.speech import Speech, speech, vocabulary
from manyturn.context.strategy import rewriting
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message


def focus(inner: Model) -> Model:
    """Join the messages that make up one request, and keep each reply that the user took up."""

    def rewrite(chat: Chat) -> History | None:
        ignored = set(_ignored_replies(chat))
        if not ignored:
            return None
        before: list[Message] = []
        request: list[Message] = []
        for index, exchange in enumerate(chat.past):
            request += exchange.asked
            if index not in ignored:
                before += [joined(request, "\n")] if request else []
                before += exchange.answered
                request = []
        return chat.rebuilt([*before, joined([*request, *chat.request], "\n")])

    return rewriting(inner, rewrite)


def _ignored_replies(chat: Chat) -> Iterator[int]:
    """The exchanges whose reply can go. In doubt it stays: that is how the chat was anyway."""
    texts = [words_of(exchange.asked) for exchange in (*chat.past, chat.now)]
    said = list(map(speech, texts))
    if said[-1].points_far or not any(each.english for each in said):
        return
    known, asked = vocabulary(words_of(chat.system)), False
    for index, exchange in enumerate(chat.past):
        this, following = said[index], said[index + 1]
        known |= vocabulary(texts[index])
        asked |= this.asks
        # A tool's results are facts, and its effects must not be repeated.
        plain = len(exchange.answered) == 1 and exchange.reply and exchange.asked
        if not _goes_on(this, following, asked=asked):
            asked = False
        elif plain:
            new = (following.named | said[-1].named) - known
            if not new or new.isdisjoint(vocabulary(words_of(exchange.answered))):
                yield index


def _goes_on(this: Speech, following: Speech, *, asked: bool) -> bool:
    """Whether the following message adds to one request. A second question starts another."""
    if following.points_near or following.points_far or (asked and following.asks):
        return False
    return following.tells or (this.tells and following.asks)
