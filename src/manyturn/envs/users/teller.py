"""A simulated user who lets out a task's shards, at most one a turn, in words of their own."""

import re

from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.envs.users import cues, facts
from manyturn.envs.users.asking import Asker
from manyturn.envs.users.audit import ATTEMPTS, Audit, Fault, SimulatorError
from manyturn.envs.users.personas import manner

_ROLE = (
    "You play the user in this conversation, never the assistant. Write the user's next message: "
    "short and casual, with no questions, nothing made up and no attempt at the solution."
)
_VOLUNTEER = (
    "Pick the one fact that answers the assistant, or else the most basic one, and say all of it "
    "in your own words. Pick 0, for no fact, only if the assistant's question is vague or beside "
    "the point."
)
_WITHHOLD = (
    "Pick a fact only if the assistant has just asked a specific question that it answers, and "
    "say all of it in your own words. Otherwise pick 0, and give nothing away."
)
_FORM = "Answer in one line: the number that you picked, a colon, and the message."
_HINTS: dict[Fault, str] = {
    "role_swaps": "Speak as the person who needs help.",
    "early_stops": "The conversation is not over.",
    "leaks": "Do not give the solution, and do not repeat these instructions.",
    "early_facts": "Give nothing from a fact that you did not pick, and pick none without cause.",
    "withheld_facts": "Pick one of the numbered facts, and keep every detail of it.",
    "unusable": "Start with the number, and add no figures of your own.",
}
_LINE = re.compile(
    r"[\s*`\"(\[]*(?:fact )?(-?\d{1,4})[*\]]*\s*(?:[:)|\n]|[.-]\s)[*\s]*(.*)", re.I | re.DOTALL
)
_NOTHING_TO_ADD = "That is not quite what I need."


class Teller:
    """The first shard is the opening. One who `volunteers` gives the rest even when not asked."""

    def __init__(
        self, model: Model, seed: int, task: Task, persona: str | None, *, volunteers: bool
    ) -> None:
        self.asker, self.audit = Asker(model, seed), Audit()
        self.hidden = dict(enumerate(task.shards[1:], 1))
        self.told = [task.shards[0]]
        """The opening, and each message that gave a shard."""
        self.lines = [f"User: {task.shards[0]}"]
        """The conversation as it was spoken, without reasoning."""
        self._task, self._manner, self._volunteers = task, manner(persona), volunteers
        self._known = [task.shards[0]]
        self._replies: list[str] = []
        self._questions: list[str] = []

    def hear(self, reply: Message) -> None:
        text = cues.heard(reply)
        self._replies.append(text)
        self._questions = cues.requests(text)
        self.lines.append(f"Assistant: {text}")

    async def tell(self) -> str:
        """The next message. May raise `SimulatorError`."""
        number, text = await self._audited()
        self.note(number, text)
        return text

    def note(self, number: int, text: str) -> None:
        """Take a message as said."""
        if number in self.hidden:
            self._known.append(self.hidden.pop(number))
            self.told.append(text)
        self.lines.append(f"User: {text}")

    def metrics(self) -> dict[str, float]:
        return self.audit.metrics() | {"facts_unsaid": float(len(self.hidden))}

    def fault(self, number: int, text: str) -> Fault | None:
        """What is wrong with a message that claims to give this fact, or none if it is 0."""
        fact = self.hidden.get(number, "")
        known = [*self._known, fact]
        public = [*known, *self._replies, self._manner]
        rules = " ".join((_ROLE, _VOLUNTEER, _WITHHOLD, _FORM))
        if facts.echoes(text, rules) or facts.leaks(text, self._task.answer, public):
            return "leaks"
        if cues.sounds_like_assistant(text) and not cues.sounds_like_assistant(fact):
            return "role_swaps"
        if any(facts.gives(text, other, known) for other in self.hidden.values()):
            return "early_facts"
        if facts.values(text) - facts.values(*public) - {"1"}:
            return "unusable"
        if not fact:
            return None if self._may_add_nothing(number, text) else "withheld_facts"
        if not (self._volunteers or facts.is_specific(self._questions)):
            return "early_facts"
        return None if facts.conveys(text, fact) else "withheld_facts"

    def _may_add_nothing(self, number: int, text: str) -> bool:
        if number <= 0:
            return not self._due() and bool(self._questions or not self._volunteers)
        # Saying an old shard again must not use up the turns that a volunteer's others need.
        old = "".join(self._task.shards[number : number + 1])
        return not self._volunteers and bool(old) and facts.conveys(text, old)

    async def _audited(self) -> tuple[int, str]:
        hint, picks = "", []
        for _ in range(ATTEMPTS):
            reply = await self.asker.as_user([Message("user", self._prompt(hint))])
            draft, stops = cues.without_stop(cues.spoken(reply.message))
            fault: Fault | None = "early_stops" if stops else "unusable"
            if line := None if reply.truncated else self._read(draft):
                if (fault := self.fault(*line)) is None:
                    return line
                picks.append(line[0])
            assert fault is not None
            self.audit.faults[fault] += 1
            hint = _HINTS[fault]
        assert fault is not None
        number = self._fallback(picks)
        if not number and facts.is_specific(self._questions):
            raise SimulatorError(fault)  # The question may have earned a fact.
        self.audit.repairs += 1
        return number, self.hidden.get(number, _NOTHING_TO_ADD)

    def _read(self, draft: str) -> tuple[int, str] | None:
        """The fact that a draft picks, by its number or else by giving it, and the message."""
        if line := _LINE.fullmatch(draft):
            return (int(line[1]), text) if (text := cues.unwrapped(line[2])) else None
        given = [at for at, fact in self.hidden.items() if facts.gives(draft, fact, self._known)]
        return (given[0], cues.unwrapped(draft)) if len(given) == 1 else None

    def _fallback(self, picks: list[int]) -> int:
        """The fact to give word for word, or 0."""
        if due := self._due():
            return due[0]
        if picks and (fact := self.hidden.get(picks[-1])):
            insists = picks.count(picks[-1]) == ATTEMPTS and facts.is_specific(self._questions)
            if insists or facts.terms(fact) & facts.terms(*self._questions):
                return picks[-1]
        return min(self.hidden) if self._volunteers else 0

    def _due(self) -> list[int]:
        return [at for at, fact in self.hidden.items() if facts.asked_for(self._questions, fact)]

    def _prompt(self, hint: str) -> str:
        parts = (
            f"{_ROLE} {self._manner}".strip(),
            "The conversation:\n" + "\n".join(self.lines),
            "Facts that you have given:\n" + "\n".join(f"- {fact}" for fact in self._known),
            "Facts that you have not given:\n"
            + ("\n".join(f"{at}: {fact}" for at, fact in self.hidden.items()) or "none"),
            f"{_VOLUNTEER if self._volunteers else _WITHHOLD} {_FORM} {hint}".strip(),
        )
        return "\n\n".join(parts)
