"""Choosing between a cheap model and a strong one at each turn."""

import re
from dataclasses import dataclass
from typing import Literal

from manyturn.context.chat import attachments
from manyturn.context.memo import prefix_keys
from manyturn.context.reading import size, words_of
from manyturn.context.resources import Resources
from manyturn.context.strategy import Count, Job, Strategy, mean_entropy
from manyturn.core.calls import Reply
from manyturn.core.errors import ContextOverflowError, InputError
from manyturn.core.interfaces import Model

_HARD = re.compile(
    r"```|\d ?[+*/^=] ?\d|\b(why|prove|derive|debug|calculate|step by step|wrong|incorrect)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class _Choice:
    strong: bool = False
    spent_tokens: int = 0


def route(
    inner: Model,
    resources: Resources,
    *,
    cheap: str,
    by: Literal["rule", "uncertainty"] = "rule",
    pattern: str | None = None,
    tokens: Count = 1000,
    threshold: float = 1.0,
    budget_tokens: Count | None = None,
) -> Model:
    """Give each turn to the model `cheap`, unless it looks hard and the budget allows."""
    cheaper = resources.model(cheap)
    try:
        hard = _HARD if pattern is None else re.compile(pattern, re.IGNORECASE)
    except re.error as error:
        raise InputError(f"route cannot take pattern={pattern} ({error}). Correct it.") from error

    def looks_hard(job: Job) -> bool:
        long = size(job.messages) > tokens
        return long or bool(attachments(job.messages) or hard.search(words_of(job.chat.request)))

    async def try_cheap(job: Job) -> Reply | None:
        try:
            draft = await job.draft(job.messages, cheaper, entropy=True)
        except ContextOverflowError:
            return None
        entropy = mean_entropy(draft, "route:by=uncertainty")
        sure = bool(draft.message.tool_calls) if entropy is None else entropy < threshold
        return await job.accept(draft) if sure else None

    async def act(job: Job) -> Reply:
        pieces = job.chat.pieces()
        keys = prefix_keys(pieces)
        _, last = job.memo.latest(keys[:-1], _Choice())
        spent = last.spent_tokens + size(job.messages)
        affordable = budget_tokens is None or spent <= budget_tokens
        reply = None
        if job.chat.loop:  # One model cannot take over another's signed tool calls.
            strong = last.strong
        elif by == "uncertainty" and affordable:
            strong = (reply := await try_cheap(job)) is None
        else:
            strong = affordable and looks_hard(job)
        reply = reply or await job.send(job.messages, inner if strong else cheaper)
        spent = spent + size([reply.message]) if strong else last.spent_tokens
        job.memo.put(keys[-1], _Choice(strong, spent))
        return reply

    return Strategy(inner, act)
