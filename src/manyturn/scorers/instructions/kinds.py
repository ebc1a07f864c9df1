"""The 25 kinds of verifiable instruction of IFEval (Zhou et al., 2023).

Each is a test of a reply. Functions and parameters are named as in the benchmark's data.
"""

import json
import re
from collections.abc import Callable
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from manyturn.scorers.instructions import counting

Count: TypeAlias = Annotated[int, Meta(ge=0)]
Text: TypeAlias = Annotated[str, Meta(pattern=r"\S")]
Texts: TypeAlias = Annotated[tuple[Text, ...], Meta(min_length=1)]
Relation: TypeAlias = Literal["at least", "less than"]

_POSTSCRIPTS = {"P.S.": r"p\.\s?s\.", "P.P.S": r"p\.\s?p\.\s?s"}


def _holds(count: int, relation: Relation, bound: int) -> bool:
    return (count >= bound) == (relation == "at least")


def _divided(reply: str, divider: str) -> list[str] | None:
    """The parts between dividers; `None` if two dividers have nothing between them."""
    parts = [part.strip() for part in reply.split(divider)]
    return [part for part in parts if part] if all(parts[1:-1]) else None


def existence(reply: str, *, keywords: Texts) -> bool:
    return all(keyword.lower() in reply.lower() for keyword in keywords)


def frequency(reply: str, *, keyword: Text, relation: Relation, frequency: Count) -> bool:
    return _holds(reply.lower().count(keyword.strip().lower()), relation, frequency)


def forbidden_words(reply: str, *, forbidden_words: Texts) -> bool:
    words = "|".join(map(re.escape, forbidden_words))
    return not re.search(rf"(?<!\w)(?:{words})(?!\w)", reply, re.IGNORECASE)


def letter_frequency(
    reply: str,
    *,
    letter: Annotated[str, Meta(min_length=1, max_length=1)],
    let_relation: Relation,
    let_frequency: Count,
) -> bool:
    return _holds(reply.lower().count(letter.lower()), let_relation, let_frequency)


def response_language(reply: str, *, language: Text) -> bool:
    return counting.is_in_language(reply, language)


def number_sentences(reply: str, *, relation: Relation, num_sentences: Count) -> bool:
    return _holds(counting.count_sentences(reply), relation, num_sentences)


def number_words(reply: str, *, relation: Relation, num_words: Count) -> bool:
    return _holds(counting.count_words(reply), relation, num_words)


def number_paragraphs(reply: str, *, num_paragraphs: Count) -> bool:
    parts = _divided(reply, "***")
    return parts is not None and len(parts) == num_paragraphs


def nth_paragraph_first_word(
    reply: str,
    *,
    num_paragraphs: Count,
    nth_paragraph: Annotated[int, Meta(ge=1)],
    first_word: Text,
) -> bool:
    paragraphs = [part.split() for part in reply.split("\n\n")]
    if not nth_paragraph <= sum(map(bool, paragraphs)) == num_paragraphs:
        return False
    opening = "".join(paragraphs[nth_paragraph - 1][:1]).lstrip("'\"")
    return re.split(r"""[.,?!'"]""", opening)[0].lower() == first_word.lower()


def number_placeholders(reply: str, *, num_placeholders: Count) -> bool:
    return len(re.findall(r"\[[^][\n]*\]", reply)) >= num_placeholders


def postscript(reply: str, *, postscript_marker: Text) -> bool:
    marker = postscript_marker.strip()
    return bool(re.search(_POSTSCRIPTS.get(marker, re.escape(marker)), reply, re.IGNORECASE))


def number_bullet_lists(reply: str, *, num_bullets: Count) -> bool:
    starts = (line.lstrip()[:2] for line in reply.split("\n"))
    return sum(start.startswith(("-", "*")) and start != "**" for start in starts) == num_bullets


def constrained_response(reply: str) -> bool:
    return bool(re.search(r"My answer is (?:yes|no|maybe)\.", reply))


def number_highlighted_sections(reply: str, *, num_highlights: Count) -> bool:
    marks = (r"\*", r"\*\*")
    spans = (span for mark in marks for span in re.findall(rf"{mark}([^*\n]*){mark}", reply))
    return sum(bool(span.strip()) for span in spans) >= num_highlights


def multiple_sections(reply: str, *, section_spliter: Text, num_sections: Count) -> bool:
    return len(re.findall(rf"{re.escape(section_spliter.strip())}\s?\d", reply)) >= num_sections


def json_format(reply: str) -> bool:
    body = re.sub(r"\A```(?:json|Json|JSON)?", "", reply.strip()).removesuffix("```")
    try:
        json.loads(body.strip())
    except (ValueError, RecursionError):
        return False
    return True


def title(reply: str) -> bool:
    spans = (line.partition("<<")[2].rpartition(">>")[0] for line in reply.split("\n"))
    return any(span.lstrip("<").rstrip(">").strip() for span in spans)


def two_responses(reply: str) -> bool:
    parts = _divided(reply, "******") or []
    return len(parts) == len(set(parts)) == 2


def repeat_prompt(reply: str, *, prompt_to_repeat: Text) -> bool:
    return reply.lstrip().lower().startswith(prompt_to_repeat.strip().lower())


def end_checker(reply: str, *, end_phrase: Text) -> bool:
    return reply.strip().rstrip('"').lower().endswith(end_phrase.strip().lower())


def quotation(reply: str) -> bool:
    return bool(re.fullmatch(r'".*"', reply.strip(), re.DOTALL))


def capital_word_frequency(
    reply: str, *, capital_relation: Relation, capital_frequency: Count
) -> bool:
    return _holds(counting.count_capital_words(reply), capital_relation, capital_frequency)


def english_capital(reply: str) -> bool:
    return reply.isupper() and counting.is_in_language(reply, "en")


def english_lowercase(reply: str) -> bool:
    return reply.islower() and counting.is_in_language(reply, "en")


def no_comma(reply: str) -> bool:
    return "," not in reply


_GROUPS: dict[str, tuple[Callable[..., bool], ...]] = {
    "keywords": (existence, frequency, forbidden_words, letter_frequency),
    "language": (response_language,),
    "length_constraints": (
        *(number_sentences, number_words, number_paragraphs, nth_paragraph_first_word),
    ),
    "detectable_content": (number_placeholders, postscript),
    "detectable_format": (
        *(number_bullet_lists, constrained_response, number_highlighted_sections),
        *(multiple_sections, json_format, title),
    ),
    "combination": (two_responses, repeat_prompt),
    "startend": (end_checker, quotation),
    "change_case": (capital_word_frequency, english_capital, english_lowercase),
    "punctuation": (no_comma,),
}
KINDS = {test.__name__: test for tests in _GROUPS.values() for test in tests}
FULL_NAMES = {
    f"{group}:{test.__name__}": test.__name__ for group, tests in _GROUPS.items() for test in tests
}
