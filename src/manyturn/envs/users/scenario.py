"""A simulated user who acts out a written scenario, of which the assistant is shown nothing."""

import re
from collections.abc import Sequence

from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.envs.tools.toolbox import UserTools
from manyturn.envs.users import cues
from manyturn.envs.users.audit import Fault, SimulatorError
from manyturn.envs.users.facts import echoes
from manyturn.envs.users.simulator import GREETING, Cue, Simulator, Utterance

_RULES = (
    "You are a customer who is writing to a service agent. You are never the agent. Act out the "
    "scenario below in your own words, and write only your next message, in a few sentences at "
    "most. Give details as they are needed. What the scenario leaves out, you do not know. Once "
    "all that you came for is done, or clearly cannot be, or you have been handed over to "
    "someone else, write only " + cues.STOP
)
_TOOL_RULE = (
    "Your tools are what you can see and do on your side. Use one when the agent or the scenario "
    "calls for it, and report only what it really showed."
)
# A direction, unlike a wish or a name, is something that no customer would say.
_DIRECTION = re.compile(r"(?:^|(?<=[.!?:] ))Your?\b(?:[ ']\w+){7}", re.MULTILINE)
_OTHER_SIDE = {"user": "assistant", "assistant": "user"}


class ScenarioUser(Simulator):
    """A scenario may call for lies and invented figures, so facts are not audited."""

    def __init__(
        self,
        model: Model,
        seed: int,
        scenario: str,
        *,
        tools: UserTools | None,
        past: Sequence[Message] = (),
    ) -> None:
        super().__init__(model, seed, goal=scenario, tools=tools)
        said = [each for each in past if each.role in _OTHER_SIDE and not each.tool_calls]
        if not said or said[0].role == "user":
            said.insert(0, Message("assistant", GREETING))
        self._history = [Message(_OTHER_SIDE[each.role], each.text) for each in said]

    async def open(self) -> Utterance:
        """The first words, which go on from the past if there is one."""
        return self._utter(await self._audited(None, opening=True))

    def metrics(self) -> dict[str, float]:
        return self._audit.metrics() | {"ended_by_user": float(self._ended)}

    def _brief(self, hint: str, *, has_tools: bool) -> str:
        parts = (_RULES, _TOOL_RULE * has_tools, f"The scenario:\n{self._goal}", hint)
        return "\n\n".join(filter(None, parts))

    def _fault(self, text: str, cue: Cue | None, *, stops: bool, opening: bool) -> Fault | None:
        if not text:
            if not stops:
                return "unusable"
            return "early_stops" if opening or self._is_awaited() else None
        if any(echoes(text, each) for each in (_RULES, *_DIRECTION.findall(self._goal))):
            return "leaks"
        return "role_swaps" if cues.sounds_like_assistant(text) else None

    def _repair(self, fault: Fault, cue: Cue | None, *, opening: bool) -> str:
        """No words can stand in, as they would be the scenario's. One who insists may leave."""
        if fault == "early_stops" and not opening:
            return ""
        raise SimulatorError(fault)
