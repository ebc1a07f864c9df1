"""The one `Env` of all games. A game is an immutable state and a few pure functions of it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any, Generic, Self, TypeVar

import msgspec
from msgspec import Struct

from manyturn.core.calls import Call
from manyturn.core.episodes import Ending, Score, Step
from manyturn.core.errors import NotApplicableError
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.envs.games.reading import spoken
from manyturn.envs.generating import Level, Split, task_sets

PROGRESS_SHARE = 0.5


class State(Struct, frozen=True):
    """All that decides the rest of a game, and nothing of the way there."""

    turns: int
    """The replies that the whole game allows."""


S = TypeVar("S", bound=State)


@dataclass(frozen=True, slots=True)
class Outcome(Generic[S]):
    """What a reply leads to."""

    state: S
    text: str = ""
    valid: bool = True
    score: float | None = None
    """Given when the game is over."""
    calls: tuple[Call, ...] = ()
    blocked: bool = False
    """The reply held a move, which is invalid only because it cannot be made here."""


@dataclass(frozen=True, slots=True)
class Game(Generic[S]):
    """A game's name and summary, the type of its state, and its rules."""

    name: str
    summary: str
    state: type[S]
    draw: Callable[[Random, Level], S | None]
    explain: Callable[[S], str]
    play: Callable[[S, str], Outcome[S]]
    distance: Callable[[S], float] | None = None
    """How far the goal is. Closing the whole of it earns `PROGRESS_SHARE` on the way."""

    def tasks(self) -> Callable[..., list[Task]]:
        """The factory of its task sets."""

        def draw(rng: Random, level: Level, split: Split) -> Task | None:
            if (state := self.draw(rng, level)) is None:
                return None
            plain = msgspec.json.decode(msgspec.json.encode(state))
            return Task("", protocol=self.name, meta={"game": plain})

        return task_sets(self.name, self.summary, draw)

    def protocol(self) -> Callable[..., "GameEnv[S]"]:
        """The factory of its episodes."""

        def build(task: Task) -> GameEnv[S]:
            return GameEnv(self, task)

        build.__doc__ = f"Plays the tasks of {self.name}."
        return build


class GameEnv(Generic[S]):
    """One move a reply. A reply that holds none uses up a turn, and earns nothing."""

    def __init__(self, game: Game[S], task: Task) -> None:
        if task.meta.get("family") != game.name or "game" not in task.meta:
            raise NotApplicableError(f"it is not a task of {game.name}")
        self.game = game
        self.state = self._opening = msgspec.convert(task.meta["game"], game.state)
        self.turns = self.state.turns
        self.played = self._invalid = 0
        self._earned = 0.0

    async def start(self) -> Step:
        opening = Message("user", self.game.explain(self.state))
        return Step((opening,), state=msgspec.to_builtins(self.state))

    async def step(self, reply: Message) -> Step:
        outcome = await self.play(spoken(reply))
        self.state = outcome.state
        self.played += 1
        self._invalid += not outcome.valid
        earned = outcome.score or self._progress()
        reward, self._earned = earned - self._earned, earned
        common: dict[str, Any] = {
            "reward": reward,
            # Given at every turn, in case the model runs out of context before the end.
            "score": Score(outcome.score or 0.0, metrics=self.metrics()),
            "state": msgspec.to_builtins(self.state),
            "calls": outcome.calls,
            "void": not (outcome.valid or outcome.blocked),
        }
        if outcome.score is not None:
            return Step(ending=Ending(), **common)
        if self.played >= self.turns:
            return Step(ending=Ending("truncated", "max_turns"), **common)
        return Step((Message("user", outcome.text),), **common)

    async def close(self) -> None:
        """A game holds nothing."""

    async def fork(self) -> Self:
        return copy.copy(self)

    async def play(self, text: str) -> Outcome[S]:
        return self.game.play(self.state, text)

    def metrics(self) -> dict[str, float]:
        return {"invalid_move_rate": self._invalid / self.played}

    def _progress(self) -> float:
        distance = self.game.distance
        if distance is None:
            return 0.0
        return PROGRESS_SHARE * (1 - distance(self.state) / distance(self._opening))
