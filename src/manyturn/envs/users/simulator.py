"""A model that plays a user with a goal, in free conversation, with every draft audited."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from manyturn.core.interfaces import Model
from manyturn.core.messages import Json, Message
from manyturn.envs.tools.toolbox import UserTools
from manyturn.envs.users import cues
from manyturn.envs.users.asking import Asker
from manyturn.envs.users.audit import ATTEMPTS, Audit, Fault, SimulatorError
from manyturn.envs.users.facts import asked_for, echoes, gives, is_about, leaks, values
from manyturn.envs.users.personas import manner

MAX_TOOL_STEPS = 8

_RULES = (
    "You are a person who is writing to an assistant for help. You are the user, never the "
    "assistant. Write only your next message, in one or two sentences. Give a fact only when the "
    "assistant asks for it, and make nothing up. Do not solve the problem or point out the "
    "solution yourself. Once your goal is met, or clearly cannot be, write only " + cues.STOP
)
_TOOL_RULE = "Use your tools when the assistant asks you to do or check something."
GREETING = "Hello. What do you need?"
_HINTS: dict[Fault, str] = {
    "role_swaps": "You are the one who needs help. Answer as the user.",
    "early_stops": "It is too early to stop. Answer the message above.",
    "leaks": "Do not give the solution, and do not repeat your instructions.",
    "early_facts": "Give no fact that the message above does not ask for.",
    "withheld_facts": "Give the facts that the message above asks for, exactly.",
    "unusable": "Keep to your goal in one or two short sentences, and add no figures of your own.",
}
_CONSENT = re.compile(
    r"\b(?:confirm|proceed|go ahead|shall i|should i|(?:like|want) me to)\b", re.I
)
_ANOTHER_THING = re.compile(r",|\b(?:and|or|identity|credentials)\b")


@dataclass(frozen=True, slots=True)
class Utterance:
    """The user's move: words for the assistant to answer, or the end, but never both."""

    text: str
    thanks: bool = False
    """Whether the words give thanks or take leave, and add no fact."""

    @property
    def done(self) -> bool:
        return not self.text


@dataclass(frozen=True, slots=True)
class Cue:
    """What the user must say next. `words` are sent if no draft passes the `test`."""

    words: str
    test: Callable[[str], bool]


class Simulator:
    """The user of one episode. Making one costs nothing.

    A repair quotes `goal` or a fact to the assistant, so word them as the user would say them:
    "My order number is 12". `secret` is the reference answer, which the model is never shown.
    """

    def __init__(
        self,
        model: Model,
        seed: int,
        *,
        goal: str,
        facts: Sequence[str] = (),
        persona: str | None = None,
        secret: Json = None,
        tools: UserTools | None = None,
    ) -> None:
        self.asker = Asker(model, seed)
        self._goal, self._facts, self._persona = goal, list(facts), persona
        self._secret, self._tools = secret, tools
        self._audit = Audit()
        self._unsaid = list(facts)
        self._history: list[Message] = []
        """The conversation from the user's side, in which the model's role is `assistant`."""
        self._public = [goal]
        self._questions: list[str] = []
        self._farewells = 0
        self._leaving = self._ended = False

    async def say(self, reply: Message | None, cue: Cue | None = None) -> Utterance:
        """Answer the assistant, or open the conversation. May raise `SimulatorError`.

        Words that come with the stop marker are delivered, and the end follows the reply to them.
        """
        heard = "" if reply is None else cues.heard(reply)
        self._questions = cues.requests(heard)
        self._history.append(Message("user", GREETING if reply is None else heard or "..."))
        self._public.append(heard)
        if self._leaving and not cue and (not self._questions or self._farewells > 1):
            return self._utter("")
        return self._utter(await self._audited(cue, opening=reply is None))

    async def pursue(self, goal: str, facts: Sequence[str], cue: Cue) -> Utterance:
        """Open with another goal, in place of any last utterance, which must not have been sent."""
        self._history = self._history[:-1] or [Message("user", GREETING)]
        self._goal, self._questions = goal, []
        self._facts += facts
        self._unsaid += facts
        self._public.append(goal)
        return self._utter(await self._audited(cue, opening=True))

    def _utter(self, text: str) -> Utterance:
        self._farewells = self._farewells + 1 if self._leaving else 0
        self._ended = not text
        unsaid = [fact for fact in self._unsaid if not self._states(text, fact)]
        thanks = unsaid == self._unsaid and (self._leaving or cues.is_thanks(text))
        self._unsaid = unsaid
        self._history.append(Message("assistant", text))
        self._public.append(text)
        return Utterance(text, thanks)

    def metrics(self) -> dict[str, float]:
        """The audit so far, for the episode's `Score`."""
        return self._audit.metrics() | {
            "facts_unsaid": float(len(self._unsaid)),
            "ended_by_user": float(self._ended),
        }

    async def _audited(self, cue: Cue | None, *, opening: bool) -> str:
        hint, told = "", f"Now say this, in your own words: {cue.words}" if cue else ""
        for _ in range(ATTEMPTS):
            text, stops = cues.without_stop(await self._draft(f"{told} {hint}".strip()))
            text, stops = cues.unwrapped(text), stops and not (opening and text)
            fault = self._fault(text, cue, stops=stops, opening=opening)
            if fault is None:
                self._leaving = stops
                return text
            self._audit.faults[fault] += 1
            hint = _HINTS[fault]
        assert fault is not None
        return self._repair(fault, cue, opening=opening)

    def _repair(self, fault: Fault, cue: Cue | None, *, opening: bool) -> str:
        """The words to send when no draft would do."""
        repair = cue.words if cue else self._goal if opening else " ".join(self._due())
        if not repair:
            raise SimulatorError(fault)
        self._audit.repairs += 1
        self._leaving = False
        return repair

    async def _draft(self, hint: str) -> str:
        """The model's next words, after any use of its tools. Empty if it never came to an end."""
        tools = self._tools.definitions if self._tools else ()
        system = Message("system", self._brief(hint, has_tools=bool(tools)))
        for _ in range(MAX_TOOL_STEPS):
            reply = await self.asker.as_user([system, *self._history], tools)
            if not (self._tools and tools and reply.message.tool_calls):
                return "" if reply.truncated else cues.spoken(reply.message)
            # What a tool did cannot be undone, so it stays in the history of a retry.
            results = await self._tools.results(reply.message)
            self._history += (reply.message, *results)
            self._public += (result.text for result in results)
        return ""

    def _brief(self, hint: str, *, has_tools: bool) -> str:
        facts = "".join(f"\n- {fact}" for fact in self._facts)
        parts = (
            _RULES,
            _TOOL_RULE * has_tools,
            manner(self._persona),
            f"Your goal: {self._goal}",
            facts and f"Your facts:{facts}",
            hint,
        )
        return "\n\n".join(filter(None, parts))

    def _fault(self, text: str, cue: Cue | None, *, stops: bool, opening: bool) -> Fault | None:
        if not text:
            if not stops:
                return "unusable"
            return "early_stops" if opening or cue or self._is_awaited() else None
        if echoes(text, _RULES) or leaks(text, self._secret, [*self._public, *self._facts]):
            return "leaks"
        if cues.sounds_like_assistant(text):
            return "role_swaps"
        invented = values(text) - values(*self._public, *self._facts, self._persona or "") - {"1"}
        on_topic = cue.test(text) if cue else not opening or is_about(text, self._goal)
        if invented or not on_topic:
            return "unusable"
        given = [fact for fact in self._unsaid if gives(text, fact, self._public)]
        due = self._due()
        things_asked = sum(1 + len(_ANOTHER_THING.findall(each)) for each in self._questions)
        if len(given) > max(things_asked, len(due)):
            return "early_facts"
        if due and not cue and not any(self._states(text, fact) for fact in self._unsaid):
            return "withheld_facts"
        return None

    def _is_awaited(self) -> bool:
        """Whether the assistant waits for consent or a fact. Without tools, an offer is talk."""
        asked = [each for each in self._questions if self._tools or not cues.is_offer(each)]
        return bool(self._due() or (asked and self._unsaid) or any(map(_CONSENT.search, asked)))

    def _due(self) -> list[str]:
        """Facts that are asked for by name, but for numbers that the question itself holds."""
        read_out = values(*self._questions)
        asked = (fact for fact in self._unsaid if asked_for(self._questions, fact))
        return [fact for fact in asked if not (values(fact) and values(fact) <= read_out)]

    def _states(self, text: str, fact: str) -> bool:
        return gives(text, fact, self._public) or gives(text, fact)
