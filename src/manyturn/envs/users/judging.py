"""The user's model as a judge: which replies attempt an answer, what it is, and what is settled."""

import re
from collections.abc import Sequence

from manyturn.core.episodes import Score
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue
from manyturn.envs.users import cues
from manyturn.envs.users.asking import NUDGES, Asker
from manyturn.envs.users.audit import Audit, SimulatorError
from manyturn.scorers import scorer_name

LABELS = {
    "attempt": "it gives one final answer to the request",
    "clarification": "it asks one short question",
    "interrogation": "it asks several questions",
    "discussion": "it talks about the request without answering or asking",
    "hedge": "it gives several answers, each under its own assumption",
    "refusal": "it declines to answer",
    "missing": "it is empty",
}
_SHORT_ANSWERS = ("number", "exact", "contains", "choice")
_VERDICT_WORDS = 12
_REASONS = re.compile(r"[.*]\s+(?=the|it|this)|, not\b|\s[-–—(]|\bbecause\b")
_LEAD_IN = re.compile(r"\A\W*(?:the )?(?:final )?answer\W*?(?:is\b:?|:)", re.IGNORECASE)
_NEVER_TRUE = "The user has given the boiling point of neon."


def has_short_answer(task: Task) -> bool:
    """Whether the task is scored on a few words of one reply."""
    return scorer_name(task) in _SHORT_ANSWERS


class Judge:
    """Its verdicts are one word or one line, and it is never shown the reference answer."""

    def __init__(self, asker: Asker, audit: Audit) -> None:
        self._asker, self._audit = asker, audit
        self.labels: list[str] = []

    async def attempt(self, chat: Dialogue, told: Sequence[str]) -> Score | None:
        """The latest reply's grade, if it attempts to answer what the user has `told`."""
        whole, reply = await chat.grade(), cues.spoken(chat.messages[-1])
        label = await self._label("\n".join(told), reply, whole) if reply else "missing"
        self.labels.append(label)
        if label != "attempt":
            return None
        # With tools, the scorer reads the transcript and the state, whatever it is given.
        if chat.task.tools or not has_short_answer(chat.task):
            return whole
        return await self._extracted(chat, reply, whole)

    async def prove(self, opening: str) -> None:
        """Raise `SimulatorError` unless it can tell a plain yes from a plain no."""
        lines = [f"User: {opening}"]
        if await self.holds(lines, _NEVER_TRUE) or not await self.holds(
            lines, f'The user has said "{opening}"'
        ):
            raise SimulatorError("misjudged")

    async def holds(self, lines: Sequence[str], item: str) -> bool:
        """Whether the conversation has established a checklist's item."""
        conversation = "\n".join(lines)
        prompt = (
            f"A conversation:\n{conversation}\n\nAn item on a checklist: {item}\n\n"
            "Has the conversation established this item? Answer yes or no."
        )
        for nudge in NUDGES:
            if found := re.match(
                r"\W*(yes|no)\b", await self._asker.as_judge(prompt + nudge), re.IGNORECASE
            ):
                return found[1].lower() == "yes"
            self._audit.faults["misjudged"] += 1
        raise SimulatorError("misjudged")

    async def _label(self, request: str, reply: str, whole: Score) -> str:
        kinds = "\n".join(f"{label}: {meaning}" for label, meaning in LABELS.items())
        prompt = (
            f"The user's request so far:\n{request}\n\nThe assistant's reply:\n{reply}\n\n"
            f"Kinds of reply:\n{kinds}\n\nWhich kind is this reply? Answer with that one word."
        )
        questions = cues.requests(reply)
        plainly_right = whole.passed and not questions
        for nudge in NUDGES:
            verdict = _REASONS.split((await self._asker.as_judge(prompt + nudge)).lower())[0]
            brief = len(verdict.split()) <= _VERDICT_WORDS  # A weak model repeats the list.
            named = [label for label in LABELS if brief and label[:5] in verdict]
            if len(named) == 1 and (named[0] in ("attempt", "hedge") or not plainly_right):
                return named[0]
            self._audit.faults["misjudged"] += 1
        self._audit.repairs += 1
        if holds_answer(whole):
            return "attempt"
        return ("discussion", "clarification", "interrogation")[min(2, len(questions))]

    async def _extracted(self, chat: Dialogue, reply: str, whole: Score) -> Score:
        prompt = f"A reply:\n{reply}\n\nCopy its final answer, exactly as it is written there."
        for nudge in NUDGES:
            extract = _LEAD_IN.sub("", await self._asker.as_judge(prompt + nudge)).strip("\"'`* ")
            extract = extract.rstrip("*.")
            if _quotes(extract, reply):
                messages = (*chat.messages[:-1], Message("assistant", extract))
                score = await chat.scorer.score(chat.task, messages, None)
                if score.value >= whole.value:
                    return score
            self._audit.faults["misjudged"] += 1
        self._audit.repairs += 1
        return whole


def holds_answer(score: Score) -> bool:
    return score.extracted is not None or score.value > 0


def _quotes(extract: str, reply: str) -> bool:
    """A substring that cuts no word or number: "18" is not in "180", "-18" or "18.5"."""
    whole = rf"(?<![a-zA-Z\d])(?<!\d[.,])(?<!\W-)(?<!^-){re.escape(extract)}(?![a-zA-Z\d]|[.,]\d)"
    return bool(extract and re.search(whole, reply))
