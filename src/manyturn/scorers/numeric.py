"""The `number` scorer: which of a reply's numbers is its answer, and whether it hedges."""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, TypeAlias

from msgspec import Meta

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.tasks import Task
from manyturn.scorers.adapter import TextScorer, required_answer
from manyturn.scorers.numbers import Number, in_digits, in_words, plain_maths, whole_number
from manyturn.scorers.prose import Span, is_question, marked_answers, sentences, standing

Finder: TypeAlias = Callable[[str, int, int], list[Number]]

MAX_SENTENCE_CHARS = 2000
NEIGHBOUR_CHARS = 60

_DIGIT = re.compile(r"\d")
_LIST_LABEL = re.compile(r"^[ \t*#]{0,12}+(?:Step \d{1,2}\b|\d{1,2}[.)](?=[* ]{1,4}\S))", re.M)
_DENIED = re.compile(r"(?:\bnot|n't|instead of|rather than) (?:the (?:[a-z]{1,12} )?)?[*$]{0,3}\Z")
_CIRCUMSTANCE = re.compile(
    r"\b(?:for|in|over|after|per|on|out of|all|the|these|those|across|within|every|from"
    r"|his|her|their|of \w{1,20}'s|at age|day|week|year)(?: a| an)? \Z",
    re.IGNORECASE,
)
_OR = re.compile(
    r"[^.!?\n]{0,50}?[\s*.?]{0,6}"
    r"(?:\b(?:or|maybe|perhaps|possibly|alternatively)\b[\s,]{0,3}){1,3}"
    r"(?:(?:it is|it's|it could be|it might be|even|about) )?[*$]{0,3}",
    re.IGNORECASE,
)
_RANGE = re.compile(r"-| to | and ")
_LISTED = re.compile(r"(?P<unit> [a-z]{1,15}\b)??(?:[\s,;.…*•|$?]|- |\band\b){1,12}")
_OPENING = re.compile(r"(?:\A|[{:] ?|\bis )\Z")
_CLOSING = re.compile(r"[}.\n]|\Z")
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_TIME_UNIT = re.compile(rf"\** ({'|'.join(_SECONDS)})s?\b")
_TIME_PART = re.compile(rf"{_TIME_UNIT.pattern}(?: and)? ")

_expected = lru_cache(maxsize=1024)(whole_number)  # Each reply of an episode is graded against it.


def number(tolerance: Annotated[float, Meta(ge=0, le=1e300)] = 0.0) -> TextScorer:
    """The reply's final number equals the answer by value, to within `tolerance`."""
    margin = Fraction(str(tolerance))

    def grade(reply: str, task: Task) -> Score:
        expected = _expected(str(required_answer(task)))
        if expected is None or expected.written is None:
            raise InputError(
                f"The answer {str(task.answer)[:60]!r} is not a number. "
                "Give the number alone, or use another scorer, such as contains."
            )
        text = _without_list_labels(plain_maths(reply))
        offered = _offered(text)
        if not offered:
            return Score(0.0)
        if len(offered) > 1 and not (restated := _one_duration(text, offered)):
            return Score(0.0, [_shown(text, each) for each in offered])
        readings = restated if len(offered) > 1 else offered
        right = [each for each in readings if _agree(each, expected, margin)]
        return Score(float(bool(right)), _shown(text, (right or readings)[0]))

    return TextScorer(grade)


def _shown(text: str, found: Number) -> str:
    return text[found.start : found.end][:40]


def _one_duration(text: str, offered: list[Number]) -> list[Number]:
    """The whole forms of "1 hour and 30 minutes, or 90 minutes", if that is all there is."""
    seconds = [
        each.written * _SECONDS[unit[1]]
        for each in offered
        if each.written and (unit := _TIME_UNIT.match(text, each.end))
    ]
    if len(seconds) != len(offered) or len(offered) > 3 or 2 * max(seconds) != sum(seconds):
        return []
    return [each for each, length in zip(offered, seconds, strict=True) if length == max(seconds)]


def _agree(first: Number, second: Number, margin: Fraction | int = 0) -> bool:
    if first.percent and second.percent:
        first, second = first._replace(percent=False), second._replace(percent=False)
    if first.written == second.written:
        return True
    return any(abs(a - b) <= margin for a in first.readings() for b in second.readings())


def _without_list_labels(text: str) -> str:
    stripped, labels = _LIST_LABEL.subn("", text)
    return stripped if labels > 1 else text  # A single one is an answer: "42. That is all."


def _offered(text: str) -> list[Number]:
    """The reply's answer; several if it hedges, and none if it only asks."""
    marks = marked_answers(text)
    for find in (in_digits, in_words):
        picks = {span: pick for span in marks if (pick := _pick(text, span, find, marked=True))}
        if picks:
            kept = [picks[span] for span in standing(text, list(picks))]
            return _distinct(kept[:-1] + _with_rivals(text, kept[-1], find))
    statements = sentences(text)[::-1]
    for find in (in_digits, in_words):
        for span in statements:
            if (find is in_digits and not _DIGIT.search(text, *span)) or is_question(text, span):
                continue
            if pick := _pick(text, span, find, marked=False):
                return _distinct(_with_rivals(text, pick, find))
    return []


def _pick(text: str, span: Span, find: Finder, *, marked: bool) -> Number | None:
    """The number that one sentence gives as its result."""
    start, stop = span
    found = (
        find(text, start, stop) if stop - start <= MAX_SENTENCE_CHARS else _tail(text, span, find)
    )
    found = [each for each in found if not _follows(_DENIED, text, each)]
    if len(found) < 2:
        return found[0] if found else None
    preferences: list[Callable[[Number], bool]] = [
        lambda each: text.rfind("(", start, each.start) <= text.rfind(")", start, each.start),
        lambda each: text.count("**", start, each.start) % 2 == 1,
        lambda each: text.find("=", each.end, stop) < 0,
        lambda each: not _follows(_CIRCUMSTANCE, text, each),
    ]
    start = max(start, stop - MAX_SENTENCE_CHARS)
    for prefer in preferences:
        found = list(filter(prefer, found)) or found
    return found[0] if marked else found[-1]


def _tail(text: str, span: Span, find: Finder) -> list[Number]:
    return find(text, span[1] - MAX_SENTENCE_CHARS, span[1]) or find(text, *span)[-1:]


def _follows(pattern: re.Pattern[str], text: str, found: Number) -> bool:
    return pattern.search(text, max(0, found.start - 32), found.start) is not None


def _with_rivals(text: str, pick: Number, find: Finder) -> list[Number]:
    """The pick, among the numbers that are offered beside it as a list, a range or a hedge."""
    before = find(text, max(0, pick.start - NEIGHBOUR_CHARS), pick.start)
    after = find(text, pick.end, pick.end + NEIGHBOUR_CHARS)
    chain, hedged = [pick], False
    for each in reversed(before):
        if not (link := _link(text, each, chain[0])):
            break
        chain, hedged = [each, *chain], hedged or link == "hedge"
    for each in after:
        if not (link := _link(text, chain[-1], each)):
            break
        chain, hedged = [*chain, each], hedged or link == "hedge"
    return chain if hedged or len(_distinct(chain)) > 2 else [pick]


def _link(text: str, left: Number, right: Number) -> str | None:
    gap = text[left.end : right.start]
    in_parts = _TIME_PART.fullmatch(gap) and _TIME_UNIT.match(text, right.end)
    if in_parts or _OR.fullmatch(gap):  # Neither part of "1 hour and 5 minutes" is the whole.
        return "hedge"
    if _RANGE.fullmatch(gap):
        lead = text[max(0, left.start - 8) : left.start].lower()
        if lead.endswith("between ") or (gap != " and " and not lead.endswith("from ")):
            return "hedge"
    listed = _LISTED.fullmatch(gap)
    if not listed or not text.startswith((listed["unit"] or "").rstrip("s"), right.end):
        return None
    is_bare_pair = gap in (" ", ", ", "; ") and _follows(_OPENING, text, left)
    return "hedge" if is_bare_pair and _CLOSING.match(text, right.end) else "list"


def _distinct(numbers: list[Number]) -> list[Number]:
    kept: list[Number] = []
    for each in numbers:
        if not any(_agree(each, other) for other in kept):
            kept.append(each)
    return kept
