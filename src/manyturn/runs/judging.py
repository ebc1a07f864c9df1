"""The calls that an episode's scorer makes to a judge: stored, budgeted and kept with it."""

import uuid
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from manyturn.context.resources import Resources
from manyturn.core.calls import Call, Options, Reply
from manyturn.core.episodes import Episode
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.runs.recording import Recorder
from manyturn.scorers.judging.scorer import JudgeModel, Session, judging_in


class Judges:
    """What the episodes of one command share. Whoever closes `resources` closes the judges."""

    def __init__(self, recorder: Recorder, resources: Resources) -> None:
        self._recorder, self._resources = recorder, resources
        self.salt = uuid.uuid4().hex

    def recorded(self, judge: JudgeModel) -> Model:
        return self._recorder.wrap(*self._resources.adopt(judge), "")


class Hearing:
    """The judging of one episode. Its player counts the replies in `turns`."""

    def __init__(self, judges: Judges) -> None:
        self.turns = 0
        self._judges = judges
        self._calls: dict[int, list[Call]] = defaultdict(list)

    async def around(self, rollout: Awaitable[Episode]) -> Episode:
        """The episode, with each call on the turn that it graded, even if that grade failed."""
        with judging_in(Session(self._listen, self._judges.salt)):
            episode = await rollout
        if not self._calls:
            return episode
        turns = tuple(
            replace(turn, calls=(*turn.calls, *self._calls[number]))
            for number, turn in enumerate(episode.turns, 1)
        )
        opening = *episode.opening_calls, *self._calls[0]
        return replace(episode, turns=turns, opening_calls=opening)

    def _listen(self, judge: JudgeModel) -> Model:
        return Overheard(self._judges.recorded(judge), self._calls[self.turns])


@dataclass(frozen=True, slots=True)
class Overheard:
    """A model whose calls are also added to a list."""

    model: Model
    calls: list[Call]

    @property
    def weighs_choices(self) -> bool:
        return getattr(self.model, "weighs_choices", False)

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        reply = await self.model.reply(messages, options)
        self.calls.extend(reply.calls)
        return reply
