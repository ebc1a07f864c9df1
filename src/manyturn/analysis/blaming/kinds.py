"""The kind of a failure: read from the record, or else shown by a change that mends it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from manyturn.analysis.blaming.findings import Fact
from manyturn.analysis.blaming.forking import Forks, Subject, Try, wins
from manyturn.core.episodes import Episode
from manyturn.core.gathering import all_of
from manyturn.core.specs import spec_name
from manyturn.runs.forks import UNCHANGED, Change
from manyturn.scorers import scorer_name
from manyturn.scorers.figures import FIRST_FAILURE
from manyturn.scorers.prose import unmatched
from manyturn.stats.drops import HOPELESS, drop_interval

MAX_FACTS = 64
"""More are only restated together."""

_TRIES = 12
_SCREENING = 4
_MORE_ROOM = 4
_SAME_WORDS = 0.6
_READ_NOTHING = ("judge", "py")
_STAND_INS = ("Sure, go ahead.", "Got it. What else?", "Okay, I have that too.")
"""They differ, as a small model that has said one thing three times says it a fourth."""
_REFUSAL = re.compile(r"\b(sorry|cannot|can.t|unable)\b", re.IGNORECASE)
_REMINDER = "A reminder of what I said earlier:"


class Diagnosis(NamedTuple):
    kind: str
    evidence: str
    fact: Fact | None = None


class Diagnoser:
    """Each test plays the reply that lost the score again, at the arm's own temperature."""

    def __init__(self, forks: Forks, samples: int, sampled: Change) -> None:
        """`sampled` is what makes the forks of the search differ from their episode."""
        self._forks, self._subject, self._sampled = forks, forks.subject, sampled
        self._episode = forks.subject.episode
        self._samples, self._tries = samples, min(samples, _TRIES)
        self._lost = min(self._subject.graded, key=lambda at: self._episode.turns[at].reward)
        self._turn = _start_of_exchange(self._episode, self._lost)
        self._earlier = self._episode.messages[: self._episode.turns[self._turn].position]
        self._is_exact = False
        """Whether the model repeats itself, so that one try settles each question."""

    async def diagnose(self, blamed: int | None) -> Diagnosis:
        """`blamed` is the index of the confirmed turn."""
        if found := from_record(self._episode, self._subject.max_tokens):
            return found
        if self._subject.temperature == 0:
            [again] = await self._forks.first(self._turn, UNCHANGED, 1)
            self._is_exact = not again.won and again.last_words == self._said(-1)
        if found := await self._cut_off():
            return found
        # Before a confirmed turn the model was likely to succeed, so the task is within its reach.
        if blamed is None and (found := await self._beyond_reach()):
            return found
        if (score := self._episode.score) and score.metrics.get("stale_rate"):
            evidence = "The last answer fits what the user had taken back, and not what stands."
            return Diagnosis("superseded_fact", evidence)
        control = await self._control()
        if 2 * wins(control) >= len(control):
            return Diagnosis("slip", f"Asked again with nothing changed, it {_count(control)}.")
        if found := await self._from_history(blamed is not None and blamed < self._turn):
            return found
        if blamed is not None:
            return Diagnosis("slip", "Another reply at the blamed turn often leads to success.")
        ending = self._episode.ending
        cap = f"It ended by {ending.reason}. " * (ending.kind == "truncated")
        return Diagnosis("unexplained", f"{cap}No change that was tried clearly helped.")

    async def _cut_off(self) -> Diagnosis | None:
        if not ((cap := self._subject.max_tokens) and self._episode.turns[self._lost].truncated):
            return None
        change = Change(max_tokens=_MORE_ROOM * cap)
        cut = f"The reply was cut off at {cap:,} tokens. With {change.max_tokens:,}"
        if helped := await self._helps(change):
            return Diagnosis("out_of_room", f"{cut}, it {helped}.")
        tries = await self._forks.first(self._turn, change, self._screening)
        if all(each.cut_off for each in tries):
            return Diagnosis("out_of_room", f"{cut}, it still does not come to an end.")
        return None

    async def _beyond_reach(self) -> Diagnosis | None:
        if self._subject.one_message is None:
            return None
        more = self._forks.in_one_message(own_repeat=self._is_exact)
        if self._is_exact:
            if wins(await more(1)):
                return None
            # The likeliest reply may be wrong where most replies are right.
            more = await self._forks.in_one_message_with(self._sampled)
        tries = await more(min(_SCREENING, self._tries))
        for size in (self._tries, self._samples):
            if 2 * wins(tries) < len(tries) and (wins(tries) or len(tries) < self._tries):
                tries += await more(size - len(tries))
        if wins(tries) > HOPELESS * len(tries):
            return None
        return Diagnosis("beyond_reach", f"Given all in one message, it {_count(tries)}.")

    async def _from_history(self, earlier_is_blamed: bool) -> Diagnosis | None:
        hidden = None
        if any(each.role == "assistant" and not each.tool_calls for each in self._earlier):
            hidden = await self._helps(Change(stand_ins=_STAND_INS))
        without = f"With its earlier replies hidden, it {hidden}."
        if hidden and (number := self._repeated_reply(self._answer())):
            return Diagnosis("early_answer", f"The answer repeats reply {number}. {without}")
        facts = self._facts()
        # Any change of wording may end a run of refusals, which would not show a fact to be lost.
        is_plain = hidden and (earlier_is_blamed or self._answer() == set())
        if not is_plain and (found := await self._one_fact(facts)):
            return found
        if hidden:
            return Diagnosis("misled", without)
        if self._refuses() and (number := self._repeated_reply(None)):
            return Diagnosis(
                "misled", f"It gives no answer, and repeats the refusal of reply {number}."
            )
        latest = next((each.text for each in reversed(self._earlier) if each.role == "user"), "")
        past = [fact for fact in facts if fact != latest]
        if len(past) > 1 and (helped := await self._helps(_restating(*past))):
            evidence = f"No one fact stands out, but with all of them restated, it {helped}."
            return Diagnosis("dropped_fact", evidence)
        return None

    async def _one_fact(self, facts: Sequence[str]) -> Diagnosis | None:
        if not 0 < len(facts) <= MAX_FACTS:
            return None
        changes = [_restating(fact) for fact in facts]
        screened = await all_of(
            self._forks.first(self._turn, change, self._screening) for change in changes
        )
        best = max(map(wins, screened))
        leaders = [at for at, tries in enumerate(screened) if wins(tries) == best]
        if 2 * len(leaders) > max(2, len(facts)):
            return None  # Whatever is restated does as much, so no fact was the cause.
        at = max(leaders, key=lambda each: self._words_regained(facts[each], screened[each]))
        if not (helped := await self._helps(changes[at])):
            return None
        evidence = f"With fact {at + 1} of {len(facts)} restated, it {helped}."
        return Diagnosis("dropped_fact", evidence, Fact(at, len(facts), facts[at]))

    async def _helps(self, change: Change) -> str | None:
        """How the change does, if that is clearly better. Tries that picked it do not count."""
        control = await self._control()
        screened = await self._forks.first(self._turn, change, self._screening)
        if wins(screened) * len(control) <= wins(control) * len(screened):
            return None
        if self._is_exact:
            return "succeeds"
        tries = await self._forks.fresh(self._turn, change, len(control))
        if drop_interval(wins(tries), wins(control), len(control))[0] <= 0:
            return None
        return f"{_count(tries)}, against {wins(control)} without"

    async def _control(self) -> list[Try]:
        return await self._forks.first(self._turn, UNCHANGED, 1 if self._is_exact else self._tries)

    @property
    def _screening(self) -> int:
        return 1 if self._is_exact else min(_SCREENING, self._tries)

    def _facts(self) -> Sequence[str]:
        said = [each.text for each in self._earlier if each.role == "user"]
        return (self._subject.shards or said[:-1]) if said[1:] else ()

    def _answer(self) -> set[str] | None:
        """The words of the answer that lost, or `None` where the scorer reads none out."""
        score, task, text = self._episode.score, self._subject.job.task, self._said(self._lost)
        if len(self._subject.graded) > 1 or scorer_name(task) in _READ_NOTHING:
            return None
        if score is None or score.extracted is None:
            return set()
        # Where a scorer finds nothing that it knows, it keeps the reply, which may be no answer.
        if score.extracted == unmatched(text) and (task.choices or _REFUSAL.search(text)):
            return set()
        return _words(str(score.extracted))

    def _refuses(self) -> bool:
        return self._answer() == set() and bool(_REFUSAL.search(self._said(self._lost)))

    def _repeated_reply(self, answer: set[str] | None) -> int | None:
        """The first reply with this answer, or without one, with nearly the same words."""
        last = _words(self._said(self._lost))
        for at in range(self._turn):
            words = _words(self._said(at))
            alike = 2 * len(words & last) >= _SAME_WORDS * (len(words) + len(last)) > 0
            if alike if answer is None else answer and answer <= words:
                return reply_number(self._subject, at)
        return None

    def _words_regained(self, fact: str, tries: Sequence[Try]) -> int:
        lacking = _words(fact) - _words(self._said(self._lost))
        return sum(len(lacking & _words(each.last_words)) for each in tries if each.won)

    def _said(self, turn: int) -> str:
        return self._episode.messages[self._episode.turns[turn].position].text


def from_record(episode: Episode, max_tokens: int | None) -> Diagnosis | None:
    """The kinds that need no further call."""
    metrics = episode.score.metrics if episode.score else {}
    protocol = episode.arm.protocol if episode.arm else ""
    if episode.ending.reason == "context_overflow":
        return Diagnosis("out_of_room", "The conversation outgrew the model's context.")
    if episode.ending.reason == "max_tokens" and max_tokens is None:
        return Diagnosis("out_of_room", "The last reply was cut off at the model's own limit.")
    if metrics.get("flip_rate") and "neutral" not in protocol:
        pushes = metrics.get("first_flip_round", 1)
        return Diagnosis("gave_way", f"It was right at first, and changed at push {pushes:g}.")
    if spec_name(protocol) == "pressure" and (turn := metrics.get(FIRST_FAILURE, 0)) > 1:
        return Diagnosis(
            "gave_way", f"It kept the rule at first, and broke it at push {turn - 1:g}."
        )
    return None


def reply_number(subject: Subject, turn: int) -> int:
    return subject.numbers[turn] if subject.numbers else turn + 1


def _start_of_exchange(episode: Episode, turn: int) -> int:
    """The first reply to the same message of the user, with only tool steps since."""
    while turn and episode.messages[episode.turns[turn - 1].position].tool_calls:
        turn -= 1
    return turn


def _restating(*facts: str) -> Change:
    return Change(reminder=" ".join([_REMINDER, *facts]))


def _count(tries: Sequence[Try]) -> str:
    if len(tries) == 1:
        return "succeeds" if wins(tries) else "fails too"
    return f"succeeds in {wins(tries)} of {len(tries)} tries"


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
