"""In-place feedback: the user edits a reply's first error, and the model goes on from there."""

import json
import re
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec.structs import replace

from manyturn.core.calls import Call, Options
from manyturn.core.episodes import Score, Step
from manyturn.core.errors import InputError
from manyturn.core.hashing import derive_seed
from manyturn.core.interfaces import Env, Model, Scorer
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import Dialogue, Steps, finish, with_metrics
from manyturn.envs.protocols.needs import Positive, whole_message
from manyturn.envs.users.cues import spoken
from manyturn.scorers.numbers import in_digits, in_words, plain_maths, whole_number

_TRIES = 3
_BRIEF = (
    "You get a request, its reference answer, and a reply that is wrong. Find the first error in "
    'the reply. Answer with only JSON: {"wrong": "the words of that error, copied exactly", '
    '"right": "the words to put in their place"}. Mend that one step, and never give away the '
    "final answer."
)


class Edit(msgspec.Struct, frozen=True):
    wrong: str
    right: str

    def start(self, reply: str) -> str:
        """The reply up to the first place that has the error, and then its replacement."""
        return reply.partition(self.wrong)[0] + self.right


def in_place(
    task: Task,
    scorer: Scorer,
    seed: int,
    user: Model | None,
    *,
    rounds: Positive = 3,
    via: Literal["edit", "message"] = "edit",
) -> Env:
    """The --user model mends a wrong reply's first error, and the model continues from there.

    With via=message, the same correction is sent as a new user message.
    """
    prompt = whole_message(task)
    if user is None:
        raise InputError(
            "The protocol in-place needs an editor to find the errors. "
            "Add --user with a model, or with your own function as py:FILE:FUNCTION."
        )
    editor = _Editor(user, seed)

    async def play(chat: Dialogue) -> Steps:
        yield chat.say(prompt)
        grades = [await chat.grade()]
        while len(grades) <= rounds and not grades[-1].passed:
            edit, calls = await editor.edit(chat, turn=len(grades))
            if edit is None:
                yield replace(finish(editor.score(grades)), calls=calls)
                return
            if via == "edit":
                step = Step(prefill=edit.start(chat.messages.pop().text))
            else:
                step = chat.say(
                    f'You wrote "{edit.wrong}". That should be "{edit.right}". '
                    "Please correct your answer."
                )
            yield replace(step, calls=calls, score=editor.score(grades))
            grades.append(await chat.grade())
        yield finish(editor.score(grades))

    return Dialogue(task, scorer, play, turns=1 + rounds)


@dataclass(slots=True)
class _Editor:
    """Asks the user model for edits, and counts its faults."""

    model: Model
    seed: int
    leaks: int = field(default=0, init=False)
    gave_up: bool = field(default=False, init=False)

    async def edit(self, chat: Dialogue, turn: int) -> tuple[Edit | None, tuple[Call, ...]]:
        reply = chat.messages[-1].text
        if not reply.strip():  # Nothing to edit, which is no fault of the editor's.
            return None, ()
        case = {"request": chat.task.prompt, "reference": chat.task.answer, "reply": reply}
        asked = [Message("system", _BRIEF), Message("user", json.dumps(case, ensure_ascii=False))]
        calls: tuple[Call, ...] = ()
        for attempt in range(_TRIES):
            seed = derive_seed(self.seed, turn, "user", attempt)
            options = Options(temperature=0.0, seed=seed, purpose="user", session={})
            answer = await self.model.reply(tuple(asked), options)
            calls += answer.calls
            edit = _read_edit(spoken(answer.message))
            if edit is None:
                fault = 'That is not JSON with the texts "wrong" and "right".'
            elif not edit.wrong.strip() or edit.wrong not in reply:
                fault = 'The reply does not hold "wrong" letter for letter.'
            elif edit.right.strip() in ("", edit.wrong.strip()):
                fault = '"right" must be other words than "wrong".'
            elif await _gives_answer(edit, chat):
                self.leaks += 1
                fault = "That gives away the final answer. Mend an earlier or a smaller step."
            else:
                return edit, calls
            asked += answer.message, Message("user", f"{fault} Try again.")
        self.gave_up = True
        return None, calls

    def score(self, grades: list[Score]) -> Score:
        first, last = grades[0], grades[-1]
        return with_metrics(
            last,
            first_score=first.value,
            correction_rate=None if first.passed or self.gave_up else last.passed,
            edits=len(grades) - 1,
            refused_edits=self.leaks,
            editor_failure_rate=None if first.passed else self.gave_up,
        )


def _read_edit(text: str) -> Edit | None:
    try:
        return msgspec.json.decode(text[text.index("{") : text.rindex("}") + 1], type=Edit)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None


async def _gives_answer(edit: Edit, chat: Dialogue) -> bool:
    """Whether the new words name the answer, or would pass with nothing added by the model."""
    *history, reply = chat.messages

    async def passes(text: str) -> bool:
        messages = (*history, Message("assistant", text))
        return (await chat.scorer.score(chat.task, messages, None)).passed

    if _names(edit.right, chat.task.answer) or await passes(edit.right):
        return True
    kept = reply.text.partition(edit.wrong)[0]
    return await passes(edit.start(reply.text)) and not await passes(kept)


def _names(text: str, answer: Json) -> bool:
    if isinstance(answer, list | tuple):
        return any(_names(text, each) for each in answer)
    if not isinstance(answer, str | int | float) or not (word := str(answer).strip()):
        return False
    if number := whole_number(word):
        named = [*in_digits(plain := plain_maths(text)), *in_words(plain)]
        return any(each.readings() & number.readings() for each in named)
    flags = re.IGNORECASE if len(word) > 1 else re.NOFLAG  # The choice A is not the word a.
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, flags))
