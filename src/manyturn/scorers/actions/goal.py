"""The `state` scorer."""

from collections.abc import Sequence
from dataclasses import dataclass

from manyturn.core.episodes import Score
from manyturn.core.errors import FatalError, InputError
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.scorers.actions.trace import calls_made, json_answer, same


@dataclass(frozen=True, slots=True)
class GoalState:
    """The tools' final state agrees with the answer, in each key that the answer names.

    With `partial`, the score is the share of those keys that agree.
    """

    partial: bool = False

    def check(self, task: Task) -> None:
        if json_answer(task) == {}:
            raise InputError("The goal state is empty, so anything would pass. Name a key.")

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        if state is None:
            raise FatalError(
                "The scorer state needs tools that keep one, which functions and MCP servers do "
                "not. Give a class, as --tools py:FILE:CLASS, or use the scorer calls."
            )
        if all(call.failed for call in calls_made(messages)):
            return Score(0.0)  # Else a goal of leaving things alone would be met by silence.
        goal = json_answer(task)
        if not (isinstance(goal, dict) and isinstance(state, dict)):
            return Score(float(same(goal, state)), state)
        reached = {key: state[key] for key in goal if key in state}
        share = sum(same(goal[key], value) for key, value in reached.items()) / len(goal)
        return Score(share if self.partial else float(share == 1), reached)
