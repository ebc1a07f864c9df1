"""Scorers of what an agent did with its tools."""

from collections.abc import Callable

from manyturn.core.interfaces import Scorer
from manyturn.scorers.actions.asking import AskOrAct
from manyturn.scorers.actions.calls import Calls
from manyturn.scorers.actions.goal import GoalState

SCORERS: dict[str, Callable[..., Scorer]] = {
    "state": GoalState,
    "calls": Calls,
    "ask-or-act": AskOrAct,
}
