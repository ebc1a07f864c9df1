"""The `regex` scorer."""

import re
import warnings

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.tasks import Task
from manyturn.scorers.adapter import TextScorer, required_answer, spellings
from manyturn.scorers.matching import trimmed
from manyturn.scorers.mentions import Words, phrase
from manyturn.scorers.numbers import parse_number
from manyturn.scorers.prose import MAX_EXTRACTED_CHARS, standing, unmatched

# Python's matcher cannot be timed out, so what it is given is bounded instead.
MAX_SEARCHED_CHARS = 20_000

_ATOM = r"(?:\\.|\[(?:\\.|[^\]\\]){1,99}+\]|[^\\()\[|])"
_NESTED_REPEAT = re.compile(
    rf"(?<!\\)\((?:\?:)?(?:{_ATOM}[*?])*?{_ATOM}[+*]\??(?:{_ATOM}[*?])*+\)(?:[+*]|\{{\d*,\}})(?!\+)"
)
MAX_PATTERN_CHARS = 2000


def regex(pattern: str | None = None) -> TextScorer:
    """The answer is a regular expression, and is found in the reply.

    With `pattern`, that is looked for instead, and its first group must equal the answer.
    """
    if pattern is None:
        return TextScorer(_grade_by_search)
    compiled = _compile(pattern)

    def grade(reply: str, task: Task) -> Score:
        accepted = {_value(answer) for answer in spellings(task)}
        text = reply[-MAX_SEARCHED_CHARS:]
        captures = {
            match.span(): captured
            for match in compiled.finditer(text)
            if (captured := next(filter(None, match.groups() or [match[0]]), None))
        }
        kept = {_value(captures[span]): captures[span] for span in standing(text, list(captures))}
        shown = [captured[:MAX_EXTRACTED_CHARS] for captured in kept.values()]
        if len(kept) != 1:
            return Score(0.0, shown[:20] or None)
        return Score(float(kept.keys() <= accepted), shown[0])

    return TextScorer(grade)


def _grade_by_search(reply: str, task: Task) -> Score:
    answer = required_answer(task)
    patterns = [
        _compile(each) for each in ([answer] if isinstance(answer, str) else spellings(task))
    ]
    text = reply[-MAX_SEARCHED_CHARS:].strip()
    match = next(filter(None, (each.search(text) for each in patterns)), None)
    if match is None:
        return Score(0.0, unmatched(reply))
    words, found = Words(text), tuple(Words(match[0]).folded)
    if task.choices:
        wrong = {
            phrase(each)
            for each in task.choices
            if not any(pattern.search(each) for pattern in patterns)
        }
        mentions = words.affirmed(words.find([found, *map(phrase, task.choices)]))
        hedged = any(each.phrase in wrong - {found} for each in mentions)
    else:
        mentions = words.find([found])[:50]
        hedged = bool(mentions) and all(words.among_guesses(each, [found]) for each in mentions)
    return Score(0.0, unmatched(reply)) if hedged else Score(1.0, match[0][:MAX_EXTRACTED_CHARS])


def _value(text: str) -> object:
    number = parse_number(text)
    return trimmed(text) if number is None else number


def _compile(pattern: str) -> re.Pattern[str]:
    if len(pattern) > MAX_PATTERN_CHARS:
        raise InputError(f"A pattern may have {MAX_PATTERN_CHARS:,} characters. Shorten this one.")
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # As for `[[a]`.
            compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"{pattern!r} is not a regular expression: {error}. "
            "Put a backslash before a character that is meant literally."
        ) from error
    if nested := _NESTED_REPEAT.search(pattern):
        raise InputError(
            f"In {pattern!r}, {nested[0]} repeats a repetition, which can take for ever to fail. "
            f"Remove one of the two, or write {nested[0]}+ so that it does not backtrack."
        )
    return compiled
