"""Merging only where the user has been giving facts for the newest request."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import or_

from manyturn.context.acts import Act, act_of, content_words
from manyturn.context.chat import Chat, Exchange, History, flat, joined
from manyturn.context.reading import words_of
from manyturn.context.strategy import rewriting
from manyturn.core.interfaces import Model

MAX_EXCHANGES = 60
_LEAST_EXCHANGES = 2  # After a single one, a message is most often about the reply.
_LEAST_ENGLISH_WORDS = 3
_ONE_BY_ONE = re.compile(
    r"\b(translat|classif|label|proofread|sentiment|how do you say"
    r"|(each|every) (user )?(message|input|review|sentence|text)\b)",
    re.IGNORECASE,
)
_STANDS = re.compile(r"\?|```")


def focus(inner: Model) -> Model:
    """Gather the facts that the user gave over several turns, and drop the replies they ignored."""

    def rewrite(chat: Chat) -> History | None:
        if len(chat.past) < _LEAST_EXCHANGES:
            return None
        now = act_of(words_of(chat.request))
        if not (briefing := _briefing(chat, now)) or now.points_far:
            return None
        if _ONE_BY_ONE.search(words_of([*chat.system, chat.earlier[0]])):
            return None
        if len(kept := list(_taken_up(briefing, now))) == len(briefing):
            return None
        said = joined(
            [*(each for exchange in briefing for each in exchange.asked), *chat.request], "\n"
        )
        return chat.rebuilt([*flat(chat.past[: -len(briefing)]), *flat(kept), said])

    return rewriting(inner, rewrite)


def _briefing(chat: Chat, now: Act) -> Sequence[Exchange]:
    """The latest exchanges, if they are statements before a request or after a question."""
    said: list[Act] = []
    for exchange in reversed(chat.past[-MAX_EXCHANGES:]):
        if not _is_plain(exchange, chat):
            break
        said.insert(0, act_of(words_of(exchange.asked)))
        if said[0].asks:
            break
    if now.asks:
        if said and said[0].asks and said.pop(0).orders:
            return ()
    elif not (now.tells and said and said[0].inquires):
        return ()
    if len(said) < _LEAST_EXCHANGES or not _in_english([now, *said]):
        return ()
    on_topic = any(now.words & each.words for each in said) or any(map(str.isdigit, now.opening))
    about_the_user = now.asks and not now.english.isdisjoint({"i", "my"})
    return chat.past[-len(said) :] if on_topic or about_the_user else ()


def _in_english(said: Sequence[Act]) -> bool:
    so_far = accumulate((each.english for each in said), or_)
    return any(len(words) >= _LEAST_ENGLISH_WORDS for words in so_far)


def _is_plain(exchange: Exchange, chat: Chat) -> bool:
    """One reply to the same person. A tool's results are facts, and its effects must not recur."""
    if not exchange.asked or len(exchange.answered) != 1 or not exchange.reply:
        return False
    return len({message.extra.get("name") for message in exchange.asked + chat.request}) == 1


def _taken_up(briefing: Sequence[Exchange], now: Act) -> Iterator[Exchange]:
    """The exchanges whose reply may matter. In doubt it stays, as it would have anyway."""
    said = [act_of(words_of(exchange.asked)) for exchange in briefing]
    known = frozenset[str]()
    for exchange, this, following in zip(briefing, said, [*said[1:], now], strict=True):
        known |= this.words
        reply = words_of(exchange.answered)
        borrowed = (following.opening | following.named | now.named) - known
        if (
            following.points_near
            or following.points_far
            or not (following.tells or following.asks)
            or _STANDS.search(reply)
            or borrowed & content_words(reply)
        ):
            yield exchange
