"""A request for the log-probabilities of a given reply, in place of a sampled one."""

from manyturn.core.errors import InputError
from manyturn.models.local import FOLLOW_FIELD
from manyturn.models.local.chat import Chat
from manyturn.models.local.generation import Generation, Request
from manyturn.models.local.sampling import Distribution


class Following(Generation):
    """Takes the given tokens one by one, so it shares batches and caches with sampled replies."""

    def __init__(self, request: Request, chat: Chat, window: int, vocabulary: int) -> None:
        super().__init__(request, chat, window, vocabulary)
        ids = request.options.extra[FOLLOW_FIELD]
        listed = isinstance(ids, list) and ids
        if not listed or not all(type(each) is int and 0 <= each < vocabulary for each in ids):
            raise InputError(f"{FOLLOW_FIELD} must be a list of the model's token ids.")
        self._given: list[int] = ids
        self.max_length = min(window, self.prompt_tokens + len(ids))

    def _choose(self, distribution: Distribution) -> int:
        return self._given[len(self.ids) - self.prompt_tokens]
