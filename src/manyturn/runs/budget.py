"""A cap on the tokens that one command spends. Stored replies are free."""

from manyturn.core.calls import Call
from manyturn.core.errors import FatalError

_CHARS_PER_TOKEN = 4


class BudgetSpentError(FatalError):
    """No further call may start."""


class Budget:
    """Counts tokens, and starts only as many episodes as the rest is likely to finish."""

    def __init__(self, limit_tokens: int | None) -> None:
        self.limit_tokens = limit_tokens
        self.spent_tokens = 0
        self._finished = 0
        self._dearest_episode = 0

    @property
    def spent(self) -> bool:
        return self.limit_tokens is not None and self.spent_tokens >= self.limit_tokens

    def check(self) -> None:
        """Call before each new request."""
        if self.spent:
            raise BudgetSpentError(
                f"The budget of {self.limit_tokens:,} tokens is spent. "
                "Run the same command again to spend as much again."
            )

    def charge(self, calls: tuple[Call, ...]) -> None:
        self.spent_tokens += sum(map(tokens_of, calls))

    def note_episode(self, tokens: int) -> None:
        self._finished += 1
        self._dearest_episode = max(self._dearest_episode, tokens)

    def has_room(self, running: int) -> bool:
        """Whether one more episode may start beside those that are running."""
        if self.limit_tokens is None or running == 0:
            return True
        # Costs are unknown at first, so concurrency grows only as episodes finish.
        expected = self.spent_tokens + (running + 1) * self._dearest_episode
        return running < self._finished and expected <= self.limit_tokens


def tokens_of(call: Call) -> int:
    """A call's tokens, estimated from its length if the model reports none."""
    if call.usage is not None:
        return call.usage.prompt_tokens + call.usage.completion_tokens
    characters = sum(len(message.text) for message in (*call.messages, call.reply))
    return 1 + characters // _CHARS_PER_TOKEN
