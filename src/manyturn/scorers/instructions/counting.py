"""Words, sentences and the language of a text, with no model to download."""

import re
from functools import cache
from typing import Any

from manyturn.core.errors import InputError, missing_extra

_WORD = re.compile(r"\w+")
_COMPOUND = re.compile(r"\w+(?:[-./]\w+)*")
_CLOSERS = "\"'”’)]}*"
_ABBREVIATION = re.compile(
    r"[^\W\d]|(?:[a-z]{1,2}\.)+[a-z]|mrs?|ms|dr|prof|st|jr|sr|vs|inc|ltd|co|corp|gen|col|lt|sen|rep"
    r"|gov|ft|ave|jan|feb|aug|sept?|oct|nov|dec",
    re.IGNORECASE,
)


def count_words(text: str) -> int:
    """Runs of letters and digits, so "don't" and "well-known" are two each."""
    return len(_WORD.findall(text))


def count_capital_words(text: str) -> int:
    """Words with no small letter. One with hyphens counts once."""
    return sum(word.isupper() for word in _COMPOUND.findall(text))


def count_sentences(text: str) -> int:
    """Only `.`, `!` and `?` end a sentence, so a heading joins the one after it."""
    tokens = text.split()
    return bool(tokens) + sum(map(_ends_sentence, tokens, tokens[1:]))


def _ends_sentence(token: str, following: str) -> bool:
    token = token.rstrip(_CLOSERS)
    if not token.endswith("."):
        return token.endswith(("!", "?"))
    word = token.rstrip(".").lstrip("\"'“‘([{*")
    if token.endswith("..") or word.isdigit():
        return not following[0].islower()
    return not _ABBREVIATION.fullmatch(word)


def is_in_language(text: str, language: str) -> bool:
    """A text with no letters to tell by passes."""
    from langdetect import LangDetectException

    detector = _detectors().create()
    detector.append(text)
    try:
        return language in (found := detector.detect(), found.partition("-")[0])
    except LangDetectException:
        return True


def check_language(language: str) -> None:
    """Raise `InputError` unless this language can be detected."""
    codes = _detectors().get_lang_list()
    if language not in (known := {*codes, *(code.partition("-")[0] for code in codes)}):
        raise InputError(
            f"The language {language!r} cannot be detected. Give one of: {' '.join(sorted(known))}."
        )


@cache
def _detectors() -> Any:
    try:
        from langdetect.detector_factory import PROFILES_DIRECTORY, DetectorFactory
    except ImportError as error:
        raise missing_extra("Checking a reply's language", "language", error) from error

    factory = DetectorFactory()
    factory.set_seed(0)  # It samples, and a verdict must repeat.
    factory.load_profile(PROFILES_DIRECTORY)
    return factory
