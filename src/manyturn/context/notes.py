"""Strategies in which a helper writes notes that stand in for the older conversation."""

from collections.abc import Sequence
from itertools import accumulate, chain

from manyturn.context.chat import Chat, History, attachments, by_user, note
from manyturn.context.memo import prefix_keys
from manyturn.context.reading import clipped, size, transcript
from manyturn.context.resources import Resources
from manyturn.context.strategy import Job, Positive, Strategy
from manyturn.core.calls import Reply
from manyturn.core.interfaces import Model
from manyturn.core.messages import SYSTEM_ROLES

_FULL_SHARE = 0.8
_READ_TOKENS = 4000
_SUMMARY = (
    "{notes}{conversation}\n\nSummarise the conversation above for someone who must take it over. "
    "Keep every fact, request and decision, with exact names and numbers."
)
_STATE = (
    "{notes}{conversation}\n\nWrite the updated notes on this conversation: every fact and request "
    "that the user has given, what else is known, and what is still needed. Be brief."
)


def summary(
    inner: Model,
    resources: Resources,
    *,
    tokens: Positive = 4000,
    max_tokens: Positive = 512,
    model: str | None = None,
) -> Model:
    """When the conversation nears `tokens`, replace all but its ends with a summary."""

    async def act(job: Job) -> Reply:
        pieces = _settled(job.chat)
        keys = prefix_keys(pieces)
        count, text = job.memo.latest(keys, "")
        sent = _with_notes(job.chat, count, text) if count else job.messages
        if size(sent) > _FULL_SHARE * tokens and max(count, 1) < len(keys):
            text = await _update(job, _SUMMARY, text, pieces[count:], tokens, max_tokens)
            if text:
                job.memo.put(keys[-1], text)
                sent = _with_notes(job.chat, len(keys), text)
        return await job.send(sent)

    return Strategy(inner, act, resources.helper(model))


def state(
    inner: Model, resources: Resources, *, max_tokens: Positive = 200, model: str | None = None
) -> Model:
    """Update short notes at every step, and send them in place of the history."""

    async def act(job: Job) -> Reply:
        pieces = _settled(job.chat)
        keys = prefix_keys(pieces)
        if len(keys) < 2:
            return await job.send(job.messages)
        count, text = job.memo.latest(keys, "")
        if text := await _update(job, _STATE, text, pieces[count:], _READ_TOKENS, max_tokens):
            job.memo.put(keys[-1], text)
        return await job.send(_with_notes(job.chat, len(keys), text) if text else job.messages)

    return Strategy(inner, act, resources.helper(model))


def _settled(chat: Chat) -> list[History]:
    """The pieces before the open loop's latest tool call, or else before the newest request."""
    pieces, now = chat.pieces(), chat.now.pieces()
    latest = max((index for index, piece in enumerate(now) if piece[0].tool_calls), default=0)
    return pieces[: latest - len(now)]


async def _update(
    job: Job, prompt: str, text: str, pieces: Sequence[History], read_tokens: int, max_tokens: int
) -> str:
    """Work pieces into the notes, as many a call as fit. An empty answer leaves the old notes."""
    while pieces:
        count = max(1, sum(total <= read_tokens for total in accumulate(map(size, pieces))))
        read = clipped(transcript(chain(*pieces[:count])), max(read_tokens, _READ_TOKENS))
        notes = f"Notes on the conversation so far:\n{text}\n\nIt went on:\n" if text else ""
        text = await job.ask(prompt.format(notes=notes, conversation=read), max_tokens) or text
        pieces = pieces[count:]
    return text


def _with_notes(chat: Chat, count: int, text: str) -> History:
    """The first request, the notes on `count` pieces, and the rest with the newest request."""
    pieces, now = chat.pieces(), chat.now.pieces()
    before = pieces[: -len(now)]
    replaced = by_user(chain(*before[:count]))
    first = replaced[:1]
    notes = note(f"Notes on our conversation so far:\n{text}")
    if count <= len(before):
        kept = [*chain(*before[count:]), *chat.request]
        return chat.rebuilt([*first, *attachments(replaced[1:]), notes, *kept])
    cut = count - len(before)
    said = [message for message in chain(*now[:cut]) if message.role == "user"]
    orders = [message for message in chain(*now[:cut]) if message.role in SYSTEM_ROLES]
    before_loop = [*orders, *first, *attachments(replaced[1:]), notes, *said]
    return chat.rebuilt(before_loop, tuple(chain(*now[cut:])))
