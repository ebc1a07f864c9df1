"""Free talk for a set number of turns, with a model that writes each message of the user."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from manyturn.context.reading import transcript
from manyturn.core.episodes import Ending, Episode, Score, Step
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Env, Model
from manyturn.core.messages import Message
from manyturn.core.registry import Part
from manyturn.core.tasks import Task
from manyturn.data.sifting import RejectedError
from manyturn.envs.dialogue import Dialogue, Steps, finish
from manyturn.envs.users import cues
from manyturn.envs.users.asking import Asker
from manyturn.envs.users.audit import ATTEMPTS
from manyturn.envs.users.facts import echoes, terms
from manyturn.envs.users.personas import manner
from manyturn.envs.users.playing import Simulated
from manyturn.scorers import TaskScorer

CHECKS = {"repetition": "a message that repeats an earlier one"}
HINTS = {
    "user": "Write as the user: only one short question, with nothing around it.",
    "repetition": "Ask something that has not been asked or said yet.",
}
"""What the user's model is told after a draft that failed each check."""

_ROLE = (
    "You write the messages of a person who is using a chat assistant. You never write the "
    "assistant's part. Give only the words that the person types, in one or two sentences."
)
_NARRATION = re.compile(
    r"^\W*(?:user|the person|the topic)\W{0,2}:|\bconversation so far:|\bthe person's \w+ message"
    r"|\b(?:question|message|request) (?:could|might|would) be:",
    re.IGNORECASE | re.MULTILINE,
)
_ALIKE = 0.8
_PARROTED_WORDS = 8
_PLEASANTRIES = terms(
    "thanks thank bye goodbye cheers appreciate perfect great awesome got makes sense sounds good "
    "really very helpful help lot try ok okay advice tips day nice"
)

_Test = Callable[[Task, Sequence[Message], str], None]
"""Takes what was said before and a new text, and raises `RejectedError` if it will not do."""


@dataclass(frozen=True, slots=True)
class Talk:
    """One kind of conversation."""

    name: str
    request: Callable[[Task, str], str]
    """Asks for the user's next message, given the transcript so far."""
    hints: dict[str, str]
    test_message: _Test = lambda task, earlier, text: None
    test_reply: _Test = lambda task, earlier, text: None

    def protocol(self, turns: int, judge_version: str = "") -> Part[Env]:
        """Other turns or another judge make another arm, which supersedes the earlier one."""
        revision = digest(turns, judge_version)
        return Part(self.name, self._env, (), {"turns": turns}, ("task", "seed", "user"), revision)

    def _env(self, task: Task, seed: int, user: Model, turns: int) -> Env:
        writer = _Writer(self, task, Asker(user, seed))

        async def play(chat: Dialogue) -> Steps:
            try:
                for _ in range(turns):
                    yield chat.say(await writer.write(said(chat.messages)))
                    *earlier, reply = said(chat.messages)
                    _refuse_repeated_reply(earlier, reply.text)
                    self.test_reply(task, earlier, reply.text)
            except RejectedError as rejection:
                # The turns after a bad one are not worth paying for.
                yield Step(score=Score(0.0, list(rejection.fault)), ending=Ending())
            yield finish(Score(1.0))

        return Simulated(task, TaskScorer(), play, writer, turns=turns)


async def check_ending(episode: Episode) -> None:
    """Raise again the rejection with which a talk ended."""
    if episode.score and episode.score.extracted:
        raise RejectedError(*episode.score.extracted)


def said(messages: Sequence[Message]) -> list[Message]:
    """The conversation as the user sees it, with no system prompt or reasoning."""
    spoken = (each for each in messages if each.role != "system")
    return [Message(each.role, cues.spoken(each)) for each in spoken]


class _Writer:
    """It is shown the talk as a text, since weak models slip into the other role in a chat."""

    def __init__(self, talk: Talk, task: Task, asker: Asker) -> None:
        self.asker, self._talk, self._task = asker, talk, task
        self._redrafts = 0

    def metrics(self) -> dict[str, float]:
        return {"user_redrafts": float(self._redrafts)}

    async def write(self, earlier: Sequence[Message]) -> str:
        persona = manner(self._task.meta.get("persona"))
        system = Message("system", _ROLE + (f"\n\nThe person: {persona}" if persona else ""))
        request, hint, attempts = self._talk.request(self._task, transcript(earlier)), "", 0
        while True:
            reply = await self.asker.as_user([system, Message("user", f"{request} {hint}".strip())])
            text = cues.unwrapped(cues.without_stop(cues.spoken(reply.message))[0])
            try:
                if reply.truncated:
                    raise RejectedError("user", f"it did not stop: {text}")
                self._test(earlier, text)
                return text
            except RejectedError as rejection:
                if (attempts := attempts + 1) == ATTEMPTS:
                    raise
                self._redrafts += 1
                hint = self._talk.hints[rejection.fault.check]

    def _test(self, earlier: Sequence[Message], text: str) -> None:
        if not text:
            raise RejectedError("user", "it said nothing")
        if cues.sounds_like_assistant(text):
            raise RejectedError("user", f"it spoke as the assistant: {text}")
        if echoes(text, " ".join([_ROLE, *self._talk.hints.values()])):
            raise RejectedError("user", f"it repeated its instructions: {text}")
        if _NARRATION.search(text):
            raise RejectedError("user", f"it wrote about the user, not as the user: {text}")
        if not earlier and text.isascii() and not cues.requests(text):
            raise RejectedError("user", f"it opened with no question: {text}")
        if cues.is_thanks(text) and len(terms(text) - _PLEASANTRIES) < 2:
            raise RejectedError("user", f"it only took leave: {text}")
        if any(_alike(text, message.text) for message in earlier):
            raise RejectedError("repetition", text)
        self._talk.test_message(self._task, earlier, text)


def _alike(one: str, other: str) -> bool:
    new, old = terms(one), terms(other)
    return one.split() == other.split() or len(new & old) >= _ALIKE * len(new | old) > 0


def _refuse_repeated_reply(earlier: Sequence[Message], text: str) -> None:
    """A reply may rightly be a small edit of the last, so only the very same words count."""
    again = any(each.role == "assistant" and each.text.split() == text.split() for each in earlier)
    if again or (len(text.split()) >= _PARROTED_WORDS and text in earlier[-1].text):
        raise RejectedError("repetition", text)
