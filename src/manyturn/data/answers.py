"""Telling whether a text gives away a task's answer."""

import re
from collections.abc import Iterator
from fractions import Fraction
from string import ascii_lowercase

from manyturn.context.search import terms
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.scorers import scorer_name
from manyturn.scorers.mentions import Phrase, Words, phrase
from manyturn.scorers.numbers import in_digits, in_words, parse_number, plain_maths

_PLAIN = frozenset(terms("yes true false none all"))
_LEAD_INS = ("answer", "answer is", "answer was", "option", "choice", "choose", "pick", "say")
_PATTERN_SYNTAX = re.compile(r"\\.|\[[^]]*\]|\{[^}]*\}|\(\?(P<\w+>|[a-z]+)")


class Answers:
    """The answers of some tasks, as words and by numeric value."""

    def __init__(self) -> None:
        self._phrases: set[Phrase] = set()
        self._numbers: set[Fraction] = set()

    def add(self, task: Task) -> None:
        for text in (text for check in task.checks() for text in _spellings(check)):
            words = phrase(text)
            if (number := parse_number(text)) is not None:
                self._numbers.add(number)
            elif any(len(term) > 1 or not term.isascii() for term in {*terms(text)} - _PLAIN):
                self._phrases.add(words)
            elif words:  # "A" and "no" are in every other sentence, so they need a lead-in.
                self._phrases.update(phrase(lead_in) + words for lead_in in _LEAD_INS)

    def given_in(self, text: str) -> bool:
        plain = plain_maths(text)
        numbers = (*in_digits(plain), *in_words(plain))
        by_value = any(number.readings() & self._numbers for number in numbers)
        return by_value or bool(Words(text).find(self._phrases))


def expected(task: Task) -> list[str]:
    """The task's answers, where they are something that a reply would say."""
    said = (each for each in task.checks() if scorer_name(each) not in ("regex", "refers"))
    return [text for each in said for text in _leaves(each.answer)]


def _spellings(task: Task) -> Iterator[str]:
    scorer = scorer_name(task)
    # The answer of `refers` is a place in the conversation, and nothing that a reply says.
    for text in _leaves(None if scorer == "refers" else task.answer):
        if scorer == "regex":
            yield from re.findall(r"[^\W_]+", _PATTERN_SYNTAX.sub(" ", text))
            continue
        yield text
        if scorer in ("set", "json"):
            yield from re.split(r"[,;|\n]", text)
        by_letter = dict(zip(ascii_lowercase, task.choices, strict=False))
        if scorer == "choice" and (choice := by_letter.get(text.strip("(). ").lower())):
            yield choice


def _leaves(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value is not None:
        yield str(value)
