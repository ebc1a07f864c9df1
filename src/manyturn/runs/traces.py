"""Shows scorers the tool calls that an app made by itself, which an `Env` never sees."""

from collections.abc import Sequence

from manyturn.core.calls import Reply
from manyturn.core.episodes import Score
from manyturn.core.interfaces import Scorer
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task


class TracedScorer:
    """The scorer of one episode."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._traced: dict[int, Reply] = {}
        """By the identity of the message, as an app may say the same words twice."""

    def note(self, reply: Reply) -> None:
        if reply.trace:
            self._traced[id(reply.message)] = reply

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        if self._traced:
            whole: list[Message] = []
            for message in messages:
                reply = self._traced.get(id(message))
                whole += (*(reply.trace if reply else ()), message)
            messages = tuple(whole)
        return await self._scorer.score(task, messages, state)
