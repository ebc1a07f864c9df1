"""The `exact` and `f1` scorers, which compare the whole reply with the answer."""

import re
import string
from collections import Counter

from manyturn.core.episodes import Score
from manyturn.core.tasks import Task
from manyturn.scorers.adapter import TextScorer, spellings
from manyturn.scorers.prose import MAX_EXTRACTED_CHARS, normalised, unmatched

_WRAPPING = " \"'“”‘’«»「」*_`"
_FENCED = re.compile(r"```[\w-]{0,20}\n(.*)```", re.DOTALL)
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")


def exact() -> TextScorer:
    """The reply is the answer, but for case, spacing, quotes, markdown and a final stop."""

    def grade(reply: str, task: Task) -> Score:
        accepted = {trimmed(answer) for answer in [*spellings(task), str(task.answer)]}
        return _recorded(float(trimmed(reply) in accepted), reply)

    return TextScorer(grade)


def f1() -> TextScorer:
    """The overlap in words between reply and answer, as SQuAD's F1; the best of a list."""

    def grade(reply: str, task: Task) -> Score:
        said = _tokens(reply)
        value = max(_overlap(said, _tokens(answer)) for answer in spellings(task))
        return _recorded(value if reply.strip() else 0.0, reply)

    return TextScorer(grade)


def trimmed(text: str) -> str:
    """A text without what `exact` overlooks. One that is nothing else stays as it is."""
    if fenced := _FENCED.fullmatch(text.strip()):
        text = fenced[1]
    text = " ".join(normalised(text).casefold().split())
    bare = text.strip(_WRAPPING)
    if bare.endswith((".", "!", "。")):
        bare = bare[:-1].rstrip(_WRAPPING)
    return bare or text


def _recorded(value: float, reply: str) -> Score:
    return Score(value, reply.strip()[:MAX_EXTRACTED_CHARS] if value else unmatched(reply))


def _tokens(text: str) -> Counter[str]:
    return Counter(_ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split())


def _overlap(said: Counter[str], expected: Counter[str]) -> float:
    size = said.total() + expected.total()
    return 2 * (expected & said).total() / size if size else 1.0
