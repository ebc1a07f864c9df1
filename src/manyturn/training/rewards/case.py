"""What a built-in component is given: one scored episode, and the means to look into it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from manyturn.core.calls import Call
from manyturn.core.episodes import Episode, Score, Step
from manyturn.core.interfaces import Model, Scorer
from manyturn.core.messages import Message
from manyturn.core.specs import spec_name
from manyturn.core.tasks import Task
from manyturn.envs.catalogue import PROTOCOLS

if TYPE_CHECKING:
    from manyturn.training.model.policy import Policy

# Other protocols that take a scorer give no score on the way, or only a placeholder.
_GRADE_EACH_REPLY = ("retry", "in-place", "attempts")


@dataclass(slots=True)
class Case:
    """Turns are indexed from 0, and there is at least one."""

    episode: Episode
    task: Task
    outcome: float
    steps: tuple[Step, ...]
    """The environment's answer to each turn."""
    scorer: Scorer
    policy: "Policy"
    model: Callable[[str], Model]
    """From a spec. Its replies are stored, so a step that is played again pays for none twice."""
    seed: int
    salt: str
    """New in each command, so that a judge which was mended is not answered by its old failures."""
    calls: list[Call] = field(default_factory=list)
    """Those that components have made, to be kept with the episode."""
    _grades: list[Score | None] = field(default_factory=list)

    @property
    def turns(self) -> range:
        return range(len(self.episode.turns))

    def policy_call(self, turn: int) -> Call:
        """The call that gave the turn's reply, and not a draft or a helper's."""
        calls = [call for call in self.episode.turns[turn].calls if call.purpose == "policy"]
        return ([call for call in calls if call.trainable] or calls)[-1]

    def reply(self, turn: int) -> Message:
        """What the model said, even if the environment went on to change it."""
        step = self.steps[turn]
        replaced = step.replacement is not None and not step.replacement.tool_calls
        if replaced or (step.prefill is not None and not step.messages):
            return self.policy_call(turn).reply
        return self.episode.messages[self.episode.turns[turn].position]

    def up_to(self, turn: int) -> tuple[Message, ...]:
        """The transcript that ends with the turn's reply."""
        return *self.episode.messages[: self.episode.turns[turn].position], self.reply(turn)

    async def grades(self) -> list[Score | None]:
        """Each reply's own score; `None` for a tool step, and where nothing graded it."""
        if not self._grades:
            assert self.episode.arm is not None
            by_protocol = not has_one_answer(self.task) or _grades_itself(self.episode.arm.protocol)
            grades, state = list[Score | None](), None
            for turn, step in enumerate(self.steps):
                state = state if step.state is None else step.state
                if self.reply(turn).tool_calls:
                    grades.append(None)
                elif by_protocol:
                    grades.append(step.score)
                else:
                    score = await self.scorer.score(self.task, self.up_to(turn), state)
                    grades.append(score if score.value or score.extracted is not None else None)
            self._grades = grades
        return self._grades


def has_one_answer(task: Task) -> bool:
    """Whether the task's scorer can grade any reply, unlike that of a script or a game."""
    return not task.turns and (task.answer is not None or task.scorer is not None)


@cache
def _grades_itself(protocol: str) -> bool:
    named = spec_name(protocol) in _GRADE_EACH_REPLY
    return named or "scorer" not in PROTOCOLS.find(protocol).wants
