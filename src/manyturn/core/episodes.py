"""The record of one conversation, and the steps that an environment builds it from."""

import math
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from manyturn.core.calls import Call
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task

SUCCESS = 1 - 1e-6


class Score(Struct, frozen=True, omit_defaults=True):
    """A grade from 0 to 1, with the answer that the scorer read from the reply."""

    value: float
    extracted: Json = None
    """`None` when the reply holds nothing that looks like an answer."""
    metrics: dict[str, float] = {}
    """Further figures. A report gives each one's mean over the episodes that have it."""

    def __post_init__(self) -> None:
        if not 0 <= self.value <= 1:
            raise ValueError(f"a score must lie between 0 and 1, not {self.value}")
        if not all(map(math.isfinite, self.metrics.values())):
            raise ValueError(f"metrics must be finite; leave undefined ones out of {self.metrics}")

    @property
    def passed(self) -> bool:
        """Whether this is full marks."""
        return self.value >= SUCCESS


class Ending(Struct, frozen=True):
    """How an episode ended: by itself, at a cap, or by a failure outside the model."""

    kind: Literal["terminated", "truncated", "error"] = "terminated"
    reason: str = "finished"
    """A word such as `max_tokens`, `max_turns` or `context_overflow`; an error's message."""


class Step(Struct, frozen=True):
    """What an environment does in answer to a reply, or to open the conversation."""

    messages: tuple[Message, ...] = ()
    reward: float = 0.0
    """Earned by the reply that this step answers."""
    score: Score | None = None
    """The episode's score from now on. If no step gives one, it is the sum of the rewards."""
    ending: Ending | None = None
    tools: tuple[dict[str, Json], ...] | None = None
    """The tools on offer from now on; `None` leaves them as they are."""
    state: Json = None
    replacement: Message | None = None
    """Takes the place of the last reply in the history."""
    prefill: str | None = None
    """A start for the next reply. With no new messages, that reply replaces the last."""
    calls: tuple[Call, ...] = ()
    """Calls that the environment made, to a simulated user or a judge."""
    void: bool = False
    """The reply that this step answers held no action and no answer. Training can filter on it."""


class Turn(Struct, frozen=True, omit_defaults=True):
    """One reply of the model and what came of it."""

    position: int
    """The reply's index in `Episode.messages`."""
    reward: float = 0.0
    truncated: bool = False
    calls: tuple[Call, ...] = ()
    void: bool = False
    """The environment found no action and no answer in the reply."""


class Arm(Struct, frozen=True):
    """One condition of a run: a model, a protocol and a context strategy, with their settings."""

    id: str
    model: str
    protocol: str
    context: str = "none"
    settings: dict[str, Json] = {}


class Episode(Struct, frozen=True, omit_defaults=True):
    """One conversation. `rollout` fills in what happened, and a run adds where it belongs."""

    messages: tuple[Message, ...]
    turns: tuple[Turn, ...]
    ending: Ending
    score: Score | None = None
    """`None` if the episode ended in an error, which is never a zero, or is yet to be graded."""
    state: Json = None
    opening_calls: tuple[Call, ...] = ()
    """Calls that the environment made before the first reply."""
    task: Task | None = None
    arm: Arm | None = None
    repeat: int = 0
    branch: str = ""
    """Names a fork of the episode with this task, arm and repeat; empty for that episode."""

    @property
    def status(self) -> Literal["done", "unscored", "error"]:
        """Whether the episode was scored. A recorded conversation is `unscored`."""
        if self.score is not None:
            return "done"
        return "error" if self.ending.kind == "error" else "unscored"

    @property
    def rewards(self) -> list[float]:
        """The reward of each turn."""
        return [turn.reward for turn in self.turns]

    def calls(self) -> Iterator[Call]:
        """Every call, in order, whoever made it."""
        yield from self.opening_calls
        for turn in self.turns:
            yield from turn.calls
