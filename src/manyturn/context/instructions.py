"""Finding the user's standing instructions by rule, and the strategies that repeat them."""

import re
from collections.abc import Iterable
from functools import lru_cache

from manyturn.context.acts import SENTENCE_END
from manyturn.context.chat import Chat, History, flat, note
from manyturn.context.reading import words_of
from manyturn.context.search import terms
from manyturn.context.strategy import Positive, rewriting
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message

_MAX_RULE_CHARS = 400
_CACHED_CHARS = 10_000

_REPLY = r"(repl(y|ies)|answers?|responses?|messages?|outputs?)"
_STANDING = re.compile(
    r"\b(from now on|from here on|going forward|henceforth|in (the )?future|at all times"
    r"|for the rest of|throughout (this|our|the) (chat|conversation)|until (i|further)"
    rf"|(every|each|all|any)( one)?( of)?( your)?( future| following| later| next)? {_REPLY}"
    r"|your( future| following| later| next)? (replies|answers|responses)"
    r"|(whenever|every time|each time|when) (you|i ask)|you (must|should) (always|never))\b"
    r"|(^\W*|[,:;] |\b(please|and|also|to) )(always|never(?! mind)|remember to|call me|stop \w+ing"
    r"|(do not|don['’]t) (ever|use|mention|include|say|write)|avoid|only (use|answer|reply)"
    r"|(answer|reply|respond|speak|talk)( to me)?( only)? (in|like))\b",
    re.IGNORECASE,
)
_WITHDRAWS = re.compile(
    r"\b((forget|ignore|drop|disregard|cancel|scrap) (about )?(the|that|my|what|all)|no longer"
    r"|any ?more|you (can|may) (now )?stop|never mind)\b",
    re.IGNORECASE,
)
_EVERY_RULE = re.compile(r"\ball\b.{0,24}\b(rules|instructions)\b", re.IGNORECASE)
_FORBIDS = re.compile(r"\b(never|not|no|don['’]t|avoid|stop|without)\b", re.IGNORECASE)
# Two rules on one of these topics cannot both hold.
_TOPICS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\b(english|french|german|spanish|italian|portuguese|dutch|russian|arabic|hindi|chinese"
        r"|japanese|korean|turkish|polish|swedish)\b",
        r"\b(upper ?case|lower ?case|capital letters|capitals|all caps)\b",
        r"\b(\d+|one|two|three|four|five|ten|single) (words?|sentences?)\b|\b(brief|concise)\b",
        r"\b(bullets?|numbered lists?|json|yaml|prose|plain text)\b",
        r"\b(call|address) me\b",
        r"\b(start|begin|open)(s|ing|ning)?\b.*\bwith\b",
        r"\b(end|finish|close|conclude|sign)(s|es|ing)?\b.*\bwith\b",
        r"\b(formal|informal|casual)(ly)?\b",
        r"\b(metric|imperial)\b",
    )
]
_FILLER = frozenset(
    terms(
        "always never now from going forward please every each all any reply answer response "
        "message use word rule instruction forget ignore drop disregard cancel scrap stop longer "
        "more anymore need avoid must mind mention include say said write"
    )
)


def pin(inner: Model) -> Model:
    """Repeat the user's standing instructions, word for word, before each new request."""

    def rewrite(chat: Chat) -> History | None:
        rules = pinned(chat)
        return chat.rebuilt([*flat(chat.past), *rules, *chat.request]) if rules else None

    return rewriting(inner, rewrite)


def remind(inner: Model, *, every: Positive = 3) -> Model:
    """Restate the system prompt and the user's standing instructions every so many turns."""

    def rewrite(chat: Chat) -> History | None:
        exchanges = (*chat.past, chat.now)
        if len(exchanges) <= every:
            return None
        system, rules = words_of(chat.system), list[str]()
        before: list[Message] = []
        # Earlier reminders stay where they were put, so that a prompt cache can hit.
        for index, exchange in enumerate(exchanges):
            earlier, rules = rules, _updated(rules, exchange.asked)
            if index and index % every == 0:
                before += _as_note([system, *(rule for rule in earlier if rule in rules)])
            before += exchange.asked if index == len(chat.past) else exchange.messages
        return chat.rebuilt(before)

    return rewriting(inner, rewrite)


def pinned(chat: Chat) -> History:
    """A note of the earlier instructions that the newest request leaves standing, if any."""
    earlier = _updated([], chat.earlier)
    standing = _updated(earlier, chat.request)
    return _as_note([rule for rule in earlier if rule in standing])


def _as_note(rules: Iterable[str]) -> History:
    lines = "".join(f"\n- {rule}" for rule in rules if rule)
    return (note(f"These instructions still apply:{lines}"),) if lines else ()


def _updated(rules: list[str], messages: Iterable[Message]) -> list[str]:
    """A newer instruction replaces any that it contradicts or withdraws."""
    for message in messages:
        find = _instructions if len(message.text) <= _CACHED_CHARS else _instructions.__wrapped__
        for sentence, stands in find(message.text):
            rules = [rule for rule in rules if not _overrides(sentence, rule)] + [sentence] * stands
    return rules


@lru_cache(maxsize=4096)
def _instructions(text: str) -> tuple[tuple[str, bool], ...]:
    """The sentences that give or withdraw an instruction, and whether each gives one."""
    prose = " ".join(text.split("```")[::2])
    sentences = (sentence.strip() for sentence in SENTENCE_END.split(prose))
    return tuple(
        (sentence, stands)
        for sentence in sentences
        if len(sentence) <= _MAX_RULE_CHARS and not sentence.endswith("?")
        if (stands := bool(_STANDING.search(sentence))) or _WITHDRAWS.search(sentence)
    )


def _overrides(new: str, old: str) -> bool:
    withdraws = _WITHDRAWS.search(new)
    if new == old or (withdraws and _EVERY_RULE.search(new)):
        return True
    shared = (set(terms(new)) & set(terms(old))) - _FILLER
    forbids = [bool(_FORBIDS.search(rule)) for rule in (new, old)]
    if withdraws or forbids[0] != forbids[1]:
        return bool(shared)
    return not forbids[0] and any(topic.search(new) and topic.search(old) for topic in _TOPICS)
