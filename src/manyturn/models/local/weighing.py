"""A request for the probabilities of a few given replies, in place of a sampled one."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np

from manyturn.core.calls import Options, Usage
from manyturn.core.errors import InputError, ModelError
from manyturn.core.messages import Message
from manyturn.models.local import CHOICES_FIELD, FOLLOW_FIELD
from manyturn.models.local.chat import Chat
from manyturn.models.local.following import Following
from manyturn.models.local.generation import Generation, Outcome, Request
from manyturn.models.local.sampling import Logits

MAX_CHOICES = 100


def begin(request: Request, **model: Any) -> Generation:
    if FOLLOW_FIELD in request.options.extra:
        return Following(request, **model)
    return (Weighing if CHOICES_FIELD in request.options.extra else Generation)(request, **model)


class Weighing(Generation):
    """Shares the probability among the choices, token by token, until each stands alone.

    One row follows one path. If several tokens each begin more than one choice, it takes the
    likeliest, and the choices behind any other share equally.
    """

    def __init__(self, request: Request, chat: Chat, window: int, vocabulary: int) -> None:
        super().__init__(request, chat, window, vocabulary)
        choices, self._lead = request.options.extra[CHOICES_FIELD], request.options.prefill or ""
        listed = isinstance(choices, list) and 0 < len(choices) <= MAX_CHOICES
        if not listed or not all(isinstance(each, str) and each for each in choices):
            raise InputError(f"{CHOICES_FIELD} must be a list of 1 to {MAX_CHOICES} texts.")
        self._open = {each: _ids_after(chat, self._lead, each) for each in choices}
        self._chances = dict.fromkeys(choices, 1.0)

    def _advance(self, logits: Logits) -> None:
        if not np.isfinite(logits.max()):
            raise ModelError("The model gave logits that are not numbers. Try dtype=float32.")
        groups: dict[int | None, list[str]] = defaultdict(list)
        for choice, ids in self._open.items():
            groups[ids[0] if ids else None].append(choice)
        shares = _shares(logits, list(groups))
        forks = [token for token in groups if token is not None and len(groups[token]) > 1]
        path = max(forks, key=lambda token: shares[token], default=None)
        self.ids.append(int(logits.argmax()) if path is None else path)
        path = path if len(self.ids) < self.max_length else None
        for token, group in groups.items():
            followed = path is not None and token == path
            for choice in group:
                self._chances[choice] *= shares[token] / (1 if followed else len(group))
        if path is None:
            self._finish()
        else:
            self._open = {choice: self._open[choice][1:] for choice in groups[path]}

    def _finish(self) -> None:
        best = max(self._chances, key=lambda choice: self._chances[choice])
        message = Message("assistant", self._lead + best, extra={CHOICES_FIELD: self._chances})
        usage = Usage(self.prompt_tokens, len(self.ids) - self.prompt_tokens, self.cached_tokens)
        self.request.end(Outcome(message, "stop", usage, None))


def _shares(logits: Logits, tokens: list[int | None]) -> dict[int | None, float]:
    """`None` is a choice that is complete, as "1" beside "10". It gets all the other tokens."""
    named = [token for token in tokens if token is not None]
    rivals = logits if None in tokens else logits[named]
    top = float(rivals.max())
    total = float(np.exp(rivals.astype(np.float64) - top).sum())
    shares: dict[int | None, float] = {
        token: float(np.exp(float(logits[token]) - top)) / total for token in named
    }
    return shares | {None: max(0.0, 1 - sum(shares.values()))}


@lru_cache(maxsize=1024)
def _ids_after(chat: Chat, lead: str, choice: str) -> tuple[int, ...]:
    """Tokenised in its place, as a word at the start of a text may be other tokens."""
    before, after = (
        chat.prompt([Message("user", "?")], Options(prefill=text))[0]
        for text in (lead, lead + choice)
    )
    return tuple(after[len(before) :])
