"""What the judged suites share: a judge that can also be asked in a benchmark's own words."""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from msgspec.structs import replace

from manyturn.core.calls import Options
from manyturn.core.episodes import Score
from manyturn.core.errors import InputError, ModelError
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.models.local import CHOICES_FIELD
from manyturn.scorers.judging import Judge, Rubric
from manyturn.scorers.judging.grading import THINKING_TOKENS
from manyturn.scorers.prose import without_thoughts

RATINGS = range(1, 11)
RATIONALE_TOKENS = 2048
TRIES = 3

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Form(NamedTuple):
    """How a benchmark's prompt asks for a rating to be written."""

    pattern: re.Pattern[str]
    opening: str
    """Up to the number, for a judge whose probabilities are read."""
    example: str


def scorer_for(suite: str, judge: str | None) -> str:
    """The spec of a suite's own scorer."""
    return f"suite:{suite},judge=[{judge}]" if judge else f"suite:{suite}"


def no_judge(suite: str) -> InputError:
    """The error for a judged task that has none."""
    return InputError(
        f"A model judges these replies, and none does unless you name it. Add it to the suite, as "
        f"in: '{suite}:judge=[openai:gpt-4o-mini]'"
    )


def rated(rating: float, task: Task) -> Score:
    """A rating up to 10, which is also reported for each of the turn's `groups`."""
    names = ["rating", *(f"rating_{group}" for group in task.meta.get("groups", ()))]
    return Score(max(0.0, (rating - 1) / 9), rating, dict.fromkeys(names, rating))


def metric_name(text: str) -> str:
    """A category of the data, spelled as metrics are."""
    return "_".join(re.findall(r"[a-z0-9]+", text.lower()))[:40] or "other"


class SuiteJudge(Judge):
    """A judge with several ways to ask. A run records its calls like any other judge's."""

    rubrics: ClassVar[Sequence[Rubric]] = ()
    """Those that it asks by, so that a change to one is not served from old grades."""

    def __init__(self, model: str) -> None:
        super().__init__(model, "quality")

    @property
    def revision(self) -> str:
        return digest(super().revision, [each.version for each in self.rubrics])

    async def by_rubric(self, rubric: Rubric, task: Task, messages: Sequence[Message]) -> Score:
        """As the scorer `judge` grades."""
        plain = copy.copy(self)
        plain.rubric = rubric
        return await Judge.score(plain, task, messages, None)

    async def by_template(
        self, template: str, fields: Mapping[str, str], form: Form, system: str | None = None
    ) -> float:
        """The rating that the makers' own prompt gets. An unreadable one is an error."""
        model, salt = self.recorded()
        prompt = _filled(template, fields, form)
        lead = (Message("system", system),) if system else ()
        options = Options(temperature=0.0, max_tokens=RATIONALE_TOKENS, purpose="judge")
        if getattr(model, "weighs_choices", False):
            choices = {CHOICES_FIELD: [str(each) for each in RATINGS]}
            options = replace(options, max_tokens=8, prefill=form.opening, extra=choices)
            reply = await model.reply((*lead, Message("user", prompt)), options)
            chances = reply.message.extra[CHOICES_FIELD]
            return min(10.0, round(sum(int(each) * float(chances[each]) for each in chances), 6))
        for attempt in range(TRIES):
            asked = f"{prompt}\n\nEnd in this form: {form.example}" if attempt else prompt
            # With the salt, a resumed run is not answered by the stored failures.
            seed = derive_seed(prompt, attempt, salt if attempt else "")
            options = replace(options, seed=seed, session={})
            reply = await model.reply((*lead, Message("user", asked)), options)
            said = without_thoughts(reply.message.text)
            if (found := form.pattern.findall(said)) and 1 <= float(found[-1]) <= 10:
                return float(found[-1])
            if reply.truncated:
                options = replace(options, max_tokens=THINKING_TOKENS)
        raise ModelError(f"the judge gave no rating in {TRIES} tries; it said {said[:80]!r}")


def _filled(template: str, fields: Mapping[str, str], form: Form) -> str:
    """A space breaks any rating in the judged text, so a judge that quotes it gives none."""

    def value(placeholder: re.Match[str]) -> str:
        text = fields.get(placeholder[1], placeholder[0])
        return form.pattern.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)

    return _PLACEHOLDER.sub(value, template)
