"""Sending only those earlier exchanges that bear on the newest request."""

import math

from manyturn.context.chat import Exchange, History, flat
from manyturn.context.instructions import pinned
from manyturn.context.reading import size, transcript, words_of
from manyturn.context.resources import Resources
from manyturn.context.search import nearest, nearness
from manyturn.context.strategy import Count, Job, Positive, Strategy
from manyturn.core.calls import Reply
from manyturn.core.errors import ContextOverflowError
from manyturn.core.interfaces import Model


def retrieve(
    inner: Model,
    resources: Resources,
    *,
    top: Count = 3,
    tokens: Positive | None = None,
    embed: str | None = None,
) -> Model:
    """Send the standing instructions, the older exchanges nearest the request, and the last one."""
    embedder = resources.embedder(embed)

    async def act(job: Job) -> Reply:
        chat = job.chat
        older, last = chat.past[:-1], chat.past[-1:]
        # An open tool loop does not count, as what comes before it must not change while it grows.
        room = (tokens or math.inf) - size([*chat.system, *flat(last), *chat.request])
        if not older or (len(older) <= top and size(flat(older)) <= room):
            return await job.send(job.messages)
        texts = [searchable(exchange) for exchange in older]
        scores = await nearness(job, embedder, words_of(chat.request), texts)
        found = {index: older[index] for index in nearest(scores, top) if older[index].asked}
        rules = pinned(chat)
        if tokens:
            if size(rules) > tokens:
                raise ContextOverflowError(
                    f"The standing instructions alone pass retrieve:tokens={tokens}. Raise it."
                )
            _shrink(found, room - size(rules))
        kept = flat(found[index] for index in sorted(found))
        return await job.send(chat.rebuilt([*rules, *kept, *flat(last), *chat.request]))

    return Strategy(inner, act)


def searchable(exchange: Exchange) -> str:
    """An exchange's words, without the speakers' names that all exchanges share."""
    messages: History = exchange.messages
    return words_of(messages) or transcript(messages)


def _shrink(found: dict[int, Exchange], room: float) -> None:
    """Drop replies and then requests, the farthest from the query first."""
    for index in reversed(list(found)):
        if size(flat(found.values())) > room:
            found[index] = Exchange(found[index].said, ())
    while found and size(flat(found.values())) > room:
        found.popitem()
