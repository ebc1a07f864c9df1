"""What a guard decided about a reply. It travels among the reply's calls, so a run keeps it."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from msgspec import Struct

from manyturn.core.calls import Call, Usage
from manyturn.core.errors import ModelError
from manyturn.core.messages import Message

Outcome: TypeAlias = Literal["passed", "failed", "flagged", "blocked"]

OUTCOMES: tuple[Outcome, ...] = ("passed", "failed", "flagged", "blocked")
"""From the mildest to the gravest."""

_MODEL = "manyturn.guard"


class GuardError(ModelError):
    """A guard that blocks could not check a draft, so there is no reply."""


class Verdict(Struct, frozen=True):
    outcome: Outcome
    risk: float | None = None
    """From 0 to 1; `None` if the check failed, and then `error` says why."""
    error: str = ""

    def as_call(self) -> Call:
        details = {"error": self.error} if self.risk is None else {"risk": self.risk}
        said = Message("assistant", self.outcome, extra=dict(details))
        return Call((), said, _MODEL, purpose="helper", usage=Usage(0, 0, cost_usd=0.0))


def gravest(outcomes: Iterable[str]) -> Outcome | None:
    """What became of a reply, which several guards may have checked."""
    found = set(outcomes)
    return next((outcome for outcome in reversed(OUTCOMES) if outcome in found), None)


def outcome_of(calls: Iterable[Call]) -> Outcome | None:
    """What became of the reply that took these calls; `None` if no guard saw it."""
    return gravest(call.reply.text for call in calls if call.model == _MODEL)
