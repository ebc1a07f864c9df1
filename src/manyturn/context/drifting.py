"""A strategy that changes nothing, and measures how far each reply has drifted."""

import contextlib
import logging
from collections.abc import Sequence
from functools import cache
from statistics import fmean

from msgspec.structs import replace

from manyturn.context.restating import gathered
from manyturn.context.strategy import Job, Strategy
from manyturn.core.calls import Call, Reply
from manyturn.core.errors import ContextOverflowError
from manyturn.core.interfaces import Model
from manyturn.models.local import FOLLOW_FIELD

_warn_once = cache(logging.getLogger("manyturn").warning)


def drift(inner: Model) -> Model:
    """Change nothing, and weigh each reply against the request in one message. For hf: models."""
    model = inner
    while isinstance(model, Strategy):
        model = model.inner
    if not getattr(model, "weighs_choices", False):
        _warn_once("drift measures nothing here: only an hf: model can weigh a given reply.")
        return inner

    async def act(job: Job) -> Reply:
        if not job.chat.past:  # The request is in one message still.
            return await job.send(job.messages)
        draft = await job.draft(job.messages, entropy=True)
        own = [call for call in draft.calls if call.reply == draft.message]
        if own and (tokens := own[-1].tokens) and tokens.ids:
            given = job.options.extra | {FOLLOW_FIELD: list(tokens.ids)}
            options = replace(job.options, logprobs=0, extra=given, purpose="helper", on_piece=None)
            with contextlib.suppress(ContextOverflowError):
                reference = await model.reply(job.chat.rebuilt([gathered(job.chat)]), options)
                job.add_calls(*reference.calls)
        return await job.accept(draft)

    return Strategy(inner, act)


def drift_of(calls: Sequence[Call]) -> float | None:
    """How much likelier one turn's reply was than under the reference, in nats a token."""
    if len(calls) < 2:
        return None
    weighed = [(call, call.tokens) for call in calls if call.tokens and call.tokens.ids]
    for at, (call, reference) in enumerate(weighed):
        if FOLLOW_FIELD in call.request.get("extra", ()):
            for _, sampled in reversed(weighed[:at]):
                if sampled.ids == reference.ids:
                    return fmean(sampled.logprobs) - fmean(reference.logprobs)
    return None
