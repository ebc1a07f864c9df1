"""Strategies in which a helper turns the user's messages into one standalone request."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import quantiles

from manyturn.context.chat import Chat, Exchange, History, attachments, flat, note
from manyturn.context.memo import prefix_keys
from manyturn.context.reading import words_of
from manyturn.context.resources import Resources
from manyturn.context.strategy import Job, Positive, Strategy, mean_entropy
from manyturn.core.calls import Reply
from manyturn.core.episodes import Episode
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Model

_REWRITE = (
    "A user sent these messages, one after another:\n\n{said}\n\n"
    "Rewrite them as one message from that user. Keep every fact and requirement, and where two "
    "disagree keep the later. Do not answer it. Write only the message."
)
_RESET_PERCENTILE = 80


def rewrite(
    inner: Model, resources: Resources, *, max_tokens: Positive = 512, model: str | None = None
) -> Model:
    """Have the user's messages rewritten as one standalone request, and send no earlier reply."""

    async def act(job: Job) -> Reply:
        chat = job.chat
        if not chat.earlier:
            return await job.send(job.messages)
        said = [exchange.said for exchange in chat.past] + [chat.request]
        keys = prefix_keys(said)
        count, text = job.memo.latest(keys, "")
        if count < len(keys):
            text = await _consolidate(job, text, said[count:], max_tokens)
            job.memo.put(keys[-1], text)
        return await job.send(_restarted(chat, text, len(chat.past)))

    return Strategy(inner, act, resources.helper(model))


@dataclass(frozen=True, slots=True)
class _Course:
    """Where a conversation stands after a reply."""

    entropy: float | None = None
    request: str = ""
    """What the user had said at the last reset, as one request."""
    reset_at: int = 0


def ergo(
    inner: Model,
    resources: Resources,
    *,
    threshold: float = 0.5,
    max_tokens: Positive = 512,
    model: str | None = None,
) -> Model:
    """Start afresh from a rewritten request when a reply's entropy rises by `threshold`."""

    async def act(job: Job) -> Reply:
        chat = job.chat
        exchanges = (*chat.past, chat.now)
        asked = prefix_keys(exchange.asked for exchange in exchanges)
        answered = [_key(*pair) for pair in zip(asked, exchanges, strict=True)]
        _, course = job.memo.latest(answered, _Course())

        def history() -> History:
            reset = course.request
            return _restarted(chat, reset, course.reset_at) if reset else job.messages

        if chat.loop:
            return await job.send(history())
        draft = await job.draft(history(), entropy=True)
        entropy = mean_entropy(draft, "ergo")
        if None not in (entropy, course.entropy) and entropy - course.entropy >= threshold:
            since = exchanges[course.reset_at + bool(course.request) :]
            text = await _consolidate(job, course.request, [e.said for e in since], max_tokens)
            course = replace(course, request=text, reset_at=len(chat.past))
            draft = await job.draft(history(), entropy=True)
            entropy = mean_entropy(draft, "ergo")
        course = course if entropy is None else replace(course, entropy=entropy)
        job.memo.put(_key(asked[-1], Exchange((), (*draft.trace, draft.message))), course)
        return await job.accept(draft)

    return Strategy(inner, act, resources.helper(model))


def calibrated_threshold(episodes: Sequence[Episode]) -> float | None:
    """The 80th percentile of the changes in entropy between replies, where `ergo` never reset."""
    changes = []
    for episode in episodes:
        replies = (Reply(call.reply, (call,)) for call in episode.calls() if call.trainable)
        entropies = [each for reply in replies if (each := mean_entropy(reply, "ergo")) is not None]
        changes += [later - earlier for earlier, later in pairwise(entropies)]
    if len(changes) < 2:
        return None
    return quantiles(changes, n=100, method="inclusive")[_RESET_PERCENTILE - 1]


def _key(asked: str, exchange: Exchange) -> str:
    """Includes the reply, since conversations that open alike may have got different ones."""
    return digest(asked, [message.text.strip() for message in exchange.answered[:1]])


async def _consolidate(job: Job, earlier: str, said: Sequence[History], max_tokens: int) -> str:
    words = "\n".join(filter(None, [earlier, *map(words_of, said)]))
    return await job.ask(_REWRITE.format(said=words), max_tokens) or words


def _restarted(chat: Chat, request: str, count: int) -> History:
    """The request in place of the first `count` exchanges. The next stays word for word."""
    replaced, kept = flat(chat.past[:count]), flat(chat.past[count:])
    return chat.rebuilt([*attachments(replaced), note(request), *kept, *chat.request])
