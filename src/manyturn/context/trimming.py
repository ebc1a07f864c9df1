"""Strategies that leave out what is old."""

from itertools import accumulate

from msgspec.structs import replace

from manyturn.context.chat import Chat, History, flat, is_result
from manyturn.context.reading import size
from manyturn.context.strategy import Count, Positive, rewriting
from manyturn.core.interfaces import Model

_DEFAULT_TURNS = 5
_HIDDEN = "[Old result hidden. Call the tool again if you need it.]"


def window(inner: Model, *, turns: Count | None = None, tokens: Positive | None = None) -> Model:
    """Keep the first request and the latest exchanges: 5, or as many as turns and tokens allow."""
    if turns is None and tokens is None:
        turns = _DEFAULT_TURNS

    def rewrite(chat: Chat) -> History | None:
        past = [exchange for exchange in chat.past if exchange.asked]
        kept = len(past) if turns is None else min(turns, len(past))
        # An open tool loop does not count, as what comes before it must not change while it grows.
        room = tokens - size([*chat.system, *chat.request]) if tokens else None
        if kept == len(past) and (room is None or size(flat(chat.past)) <= room):
            return None
        first = past[0].asked if past else ()
        if room is not None:
            first = first if size(first) <= room else ()
            room -= size(first)
            sizes = accumulate(size(exchange.messages) for exchange in reversed(past[1:]))
            kept = min(kept, sum(total <= room for total in sizes))
        return chat.rebuilt([*first, *flat(past[len(past) - kept :]), *chat.request])

    return rewriting(inner, rewrite)


def hide_observations(inner: Model, *, keep: Count = 5, step: Positive = 3) -> Model:
    """Once more than `keep` tool results show, hide the oldest `step` of them."""

    def rewrite(chat: Chat) -> History | None:
        before = [*flat(chat.past), *chat.request]
        messages = [*before, *chat.loop]
        results = [index for index, message in enumerate(messages) if is_result(message)]
        if len(results) <= keep:
            return None
        calls = [index for index, message in enumerate(messages) if message.tool_calls]
        latest = calls[-1] if calls and calls[-1] >= len(before) else len(messages) - 1
        # In steps, so that the prefix stays the same for some turns and a prompt cache can hit.
        for index in results[: -((keep - len(results)) // step) * step]:
            if index < latest:
                messages[index] = replace(messages[index], content=_HIDDEN)
        return chat.rebuilt(messages[: len(before)], tuple(messages[len(before) :]))

    return rewriting(inner, rewrite)
