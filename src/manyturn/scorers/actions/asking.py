"""The `ask-or-act` scorer."""

from collections.abc import Sequence
from dataclasses import dataclass

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.scorers.actions.trace import calls_made, last_turn
from manyturn.scorers.adapter import last_reply, required_answer

ACTS, ASKS = "act_when_complete", "ask_when_incomplete"


@dataclass(frozen=True, slots=True)
class AskOrAct:
    """The answer is act or ask: whether the last turn should try one of the tools in writes.

    Without `writes`, every tool counts as one that changes state.
    """

    writes: tuple[str, ...] = ()

    def check(self, task: Task) -> None:
        should_act(task)

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        turn = last_turn(messages)
        move: str | None
        if any(call.name in self.writes or not self.writes for call in calls_made(turn)):
            move = "act"
        else:
            move = "ask" if last_reply(turn).strip() else None
        acts = should_act(task)
        right = float(move == ("act" if acts else "ask"))
        return Score(right, move, {ACTS if acts else ASKS: right})


def should_act(task: Task) -> bool:
    """Whether this is the complete half of its pair."""
    answer = str(required_answer(task)).strip().lower()
    if answer not in ("act", "ask"):
        raise InputError(
            f"The answer is {answer[:40]!r}. Write act for a complete request, and ask for one "
            "that lacks a fact."
        )
    return answer == "act"
