"""Strategies in which a helper answers a question about the conversation."""

import re

from manyturn.context.chat import note
from manyturn.context.reading import clipped, words_of
from manyturn.context.resources import Resources
from manyturn.context.restating import without_replies
from manyturn.context.strategy import Job, Positive, Strategy
from manyturn.core.calls import Reply
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message

_QUOTED_TOKENS = 4000
_VERDICT_TOKENS = 8
_DEPENDS = (
    "An assistant wrote:\n{reply}\n\nThe user then wrote:\n{request}\n\n"
    "Does the user's message refer to or depend on what the assistant wrote? Answer yes or no."
)
_CHECK = (
    "A user wrote these messages:\n{said}\n\nThe answer to the last one was:\n{draft}\n\n"
    "Does the answer take account of everything that the user has said and asked for? "
    "Answer yes, or answer no and say what is wrong or missing."
)
_REVISE = "A check of that answer found: {fault}\n\nAnswer again, in full. I said:\n{said}"


def selective(inner: Model, resources: Resources, *, model: str | None = None) -> Model:
    """As user-only, but keep the last reply unless a helper finds that it is not needed."""

    async def act(job: Job) -> Reply:
        chat, needed = job.chat, True
        if chat.past and (reply := chat.past[-1].reply):
            prompt = _DEPENDS.format(reply=_quoted(reply), request=_quoted(*chat.request))
            needed = not _says_no(await job.ask(prompt, _VERDICT_TOKENS))
        return await job.send(without_replies(chat, keep_last=needed) or job.messages)

    return Strategy(inner, act, resources.helper(model))


def verify(
    inner: Model, resources: Resources, *, max_tokens: Positive = 200, model: str | None = None
) -> Model:
    """Check each draft against everything that the user has asked, and revise it once."""

    async def act(job: Job) -> Reply:
        if job.options.prefill is not None or job.messages[-1].role == "assistant":
            return await job.send(job.messages)
        draft = await job.draft(job.messages)
        # An app that ran tools of its own must not run them twice.
        if draft.message.tool_calls or draft.trace or not draft.message.text.strip():
            return await job.accept(draft)
        said = (*job.chat.earlier, *job.chat.now.said)
        check = _CHECK.format(said=_quoted(*said), draft=_quoted(draft.message))
        if not _says_no(fault := await job.ask(check, max_tokens)):
            return await job.accept(draft)
        again = note(_REVISE.format(fault=fault, said=words_of(said)))
        return await job.send((*job.messages, draft.message, again))

    return Strategy(inner, act, resources.helper(model))


def _quoted(*messages: Message) -> str:
    return clipped(words_of(messages), _QUOTED_TOKENS)


def _says_no(answer: str) -> bool:
    return re.match(r"\W*(answer\W+)?no\b", answer, re.IGNORECASE) is not None
