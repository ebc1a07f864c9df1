"""Strategies that gather what the user has said, word for word, with no further call."""

from manyturn.context.chat import Chat, Exchange, History, flat, joined
from manyturn.context.strategy import rewriting
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message

_OMITTED = Message("assistant", "[Earlier reply omitted.]")


def merge(inner: Model) -> Model:
    """Send all the user's messages as one, and no earlier reply."""
    return rewriting(inner, lambda chat: chat.rebuilt([gathered(chat)]) if chat.past else None)


def recap(inner: Model) -> Model:
    """Keep the history, and restate the user's earlier messages within the newest."""

    def rewrite(chat: Chat) -> History | None:
        return chat.rebuilt([*flat(chat.past), gathered(chat)]) if chat.earlier else None

    return rewriting(inner, rewrite)


def user_only(inner: Model) -> Model:
    """Put a placeholder in the place of each earlier reply."""
    return rewriting(inner, lambda chat: without_replies(chat, keep_last=False))


def gathered(chat: Chat) -> Message:
    """Everything that the user has said, as one message."""
    return joined([*chat.earlier, *chat.request], "\n")


def without_replies(chat: Chat, *, keep_last: bool) -> History | None:
    if not chat.past:
        return None
    kept = len(chat.past) - keep_last
    hidden = [Exchange(each.said, (_OMITTED,)) for each in chat.past[:kept] if each.said]
    return chat.rebuilt([*flat(hidden), *flat(chat.past[kept:]), *chat.request])
