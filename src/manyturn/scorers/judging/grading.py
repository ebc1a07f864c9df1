"""Putting a rubric's questions to a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from msgspec.structs import replace

from manyturn.core.calls import Call, Options
from manyturn.core.errors import InputError
from manyturn.core.gathering import all_of
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.models.local import CHOICES_FIELD
from manyturn.scorers.judging.prompts import Question, comparison, questions
from manyturn.scorers.judging.reading import chances_at, read_verdict, worth
from manyturn.scorers.judging.rubrics import Rubric
from manyturn.scorers.prose import without_thoughts

VERDICT_TOKENS = 500
THINKING_TOKENS = 10_000

_NUDGES = ("", "\nWrite nothing else.", "\nGive no reasons. Begin with the label.")
_PREFILL = "Answer:"
_SWAPPED = {"A": "B", "B": "A", "tie": "tie"}


@dataclass(frozen=True, slots=True)
class Answer:
    """A judge's answer to one question. Without a `verdict`, the numbers mean nothing."""

    verdict: str | None
    worth: float
    expected: float
    """The worth of every choice, weighed by its probability if the model gives one."""
    said: str
    calls: tuple[Call, ...]


@dataclass(frozen=True, slots=True)
class Grade:
    """The answers to a rubric's questions. Both numbers are `None` if any is unreadable."""

    value: float | None
    """The expected grade, from 0 to 1."""
    score: float | None
    """For a scale the same; else the share of items met, or 1, ½ or 0 for a win, tie or loss."""
    answers: tuple[Answer, ...]

    @property
    def said(self) -> str:
        return "\n".join(answer.said for answer in self.answers)

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(call for answer in self.answers for call in answer.calls)

    @property
    def problem(self) -> str:
        """Why there is no value, if there is none."""
        said = next((each.said for each in self.answers if each.verdict is None), None)
        return (
            ""
            if said is None
            else (f"the judge gave no grade in {len(_NUDGES)} tries; it said {said[:80]!r}")
        )


async def grade(
    model: Model,
    rubric: Rubric,
    messages: Sequence[Message],
    task: Task | None = None,
    *,
    seed: int = 0,
    salt: str = "",
) -> Grade:
    """Grade the last reply or the whole conversation, as the rubric's `per` says.

    `salt` enters the seeds of retries, so that a store does not answer them with old failures.
    """
    refuse_pairwise(rubric)
    asked = questions(rubric, messages, task)
    answers = tuple(await all_of(_ask(model, each, seed, salt) for each in asked))
    if any(answer.verdict is None for answer in answers):
        return Grade(None, None, answers)
    value = fmean(answer.expected for answer in answers)
    score = value if rubric.kind == "scale" else fmean(answer.worth for answer in answers)
    return Grade(value, score, answers)


async def compare(
    model: Model,
    rubric: Rubric,
    messages: Sequence[Message],
    other: Sequence[Message],
    task: Task | None = None,
    *,
    seed: int = 0,
    salt: str = "",
) -> Grade:
    """Whether `messages` beat `other`, shown first and then second. A change of mind is a tie."""
    orders = comparison(rubric, messages, other, task), comparison(rubric, other, messages, task)
    answers = tuple(await all_of(_ask(model, each, seed, salt) for each in orders if each))
    if not answers:
        return Grade(0.5, 0.5, ())
    first, second = answers
    if first.verdict is None or second.verdict is None:
        return Grade(None, None, answers)
    score = 0.5 if flipped(first.verdict, second.verdict) else first.worth
    return Grade((first.expected + 1 - second.expected) / 2, score, answers)


def flipped(first: str, second: str) -> bool:
    """Whether the verdicts on one pair in its two orders contradict each other."""
    return _SWAPPED[first] != second


def refuse_pairwise(rubric: Rubric) -> None:
    if rubric.kind == "pairwise":
        raise InputError(
            f"The rubric {rubric.name} compares two arms, so it cannot grade one conversation. "
            "Use it on a finished run, with: manyturn judge"
        )


async def _ask(model: Model, question: Question, seed: int, salt: str) -> Answer:
    options = Options(temperature=0.0, max_tokens=VERDICT_TOKENS, purpose="judge")
    if getattr(model, "weighs_choices", False):
        return await _weigh(model, question, options)
    # A text cannot hold its own hash, so nothing that the judge quotes from it has this label.
    label = f"GRADE-{digest(seed, question.judged)[:6]}"
    line = f'Answer with only the line "{label}: N", where N is {question.wanted}.'
    calls: tuple[Call, ...] = ()
    for nudge in _NUDGES:
        prompt = f"{question.prompt}\n\n{line}{nudge}"
        options = replace(options, seed=derive_seed(seed, prompt, nudge and salt), session={})
        reply = await model.reply((Message("user", prompt),), options)
        calls += reply.calls
        said = without_thoughts(reply.message.text)
        if (verdict := read_verdict(said, label, question)) is not None:
            chances = chances_at(verdict, list(question.choices), reply.message)
            return _answer(question, verdict, chances, said, calls)
        if reply.truncated and not said:  # A low cap stops rambling, but thinking needs room.
            options = replace(options, max_tokens=THINKING_TOKENS)
    return Answer(None, 0.0, 0.0, said, calls)


async def _weigh(model: Model, question: Question, options: Options) -> Answer:
    """The model writes nothing, so there is nothing to misread and no need of a label."""
    spellings = {f" {each}": word for word in question.choices for each in (word, word.title())}
    prompt = f"{question.prompt}\n\nAnswer with {question.wanted}."
    options = replace(
        options, max_tokens=8, prefill=_PREFILL, extra={CHOICES_FIELD: list(spellings)}
    )
    reply = await model.reply((Message("user", prompt),), options)
    chances = dict.fromkeys(question.choices, 0.0)
    for spelling, chance in reply.message.extra[CHOICES_FIELD].items():
        chances[spellings[spelling]] += chance
    verdict = max(chances, key=lambda choice: chances[choice])
    return _answer(question, verdict, chances, verdict, reply.calls)


def _answer(
    question: Question, verdict: str, chances: dict[str, float], said: str, calls: tuple[Call, ...]
) -> Answer:
    weights = chances or {verdict: 1.0}
    expected = sum(chance * worth(choice, question) for choice, chance in weights.items())
    return Answer(verdict, worth(verdict, question), min(1.0, expected), said, calls)
