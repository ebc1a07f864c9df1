"""Reading the verdict in what a judge wrote. Nothing that it may have copied counts."""

import re
from collections.abc import Sequence

import msgspec

from manyturn.core.messages import Message
from manyturn.scorers.judging.prompts import Question

RIVALS_FIELD = "manyturn_rivals"
"""In `Message.extra`: a server's last tokens, each with the chance of every rival."""

_FENCE = re.compile(r"\A```\w*\s*|(?<!\s)\s*+```\Z")  # Each run of spaces is tried once.
_PLAIN = re.compile(r"\w+")  # No punctuation, and no token that ends the turn.
_KEYS = ("score", "grade", "rating", "verdict", "answer", "winner")
_BEFORE = r"""[\s:=*"'\[]*"""
_NUMBER = r"(\d+(?:\.\d+)?)(?: ?/ ?{top})?(?![\w/%]|[.,-]\d| ?/| out of (?!{top}\b))"
_WORD = r"({words})(?![\w/]|,? or (?:{words})\b|, (?:{words}) or\b| tie\b)"
_SYNONYMS = {"true": "yes", "false": "no", "1": "yes", "0": "no"}


def read_verdict(said: str, label: str, question: Question) -> str | None:
    """The one verdict after `label`, or a reply that is only a verdict and is not a quotation."""
    pattern = _BEFORE + _verdict_pattern(question)
    found = re.findall(label + pattern, said, re.IGNORECASE)
    said = _without_reasons(_FENCE.sub("", said))
    key = f"(?:(?:{'|'.join(_KEYS)})(?!\\w))?"
    bare = re.fullmatch(rf"""[\s{{*"']*+{key}{pattern}[\s}}\]*"'.]*""", said, re.IGNORECASE)
    if bare and _words(said) not in _words(question.judged):
        found = [bare[1]]
    verdicts = {_known(each, question) for each in found}
    return verdicts.pop() if len(verdicts) == 1 else None


def worth(verdict: str, question: Question) -> float:
    """From 0 to 1. A grade may lie between two points of its scale."""
    if verdict in question.choices:
        return question.choices[verdict]
    low, *_, high = map(int, question.choices)
    return (float(verdict) - low) / (high - low)


def chances_at(verdict: str, choices: Sequence[str], reply: Message) -> dict[str, float]:
    """The chance of each choice where the reply ends with its verdict; else nothing."""
    tokens = [pair for pair in reply.extra.get(RIVALS_FIELD, ()) if _PLAIN.fullmatch(pair[0])]
    if verdict == "10" and [text for text, _ in tokens[-2:]] == ["1", "0"]:
        tokens[-2:] = [("10", tokens[-2][1])]
    if not tokens or tokens[-1][0] != verdict.lower():
        return {}
    rivals = dict(tokens[-1][1])
    # Where 10 takes two tokens, a rival "1" begins either end of the scale: take the nearer.
    if "10" in choices and "10" not in rivals and float(verdict) > 5:
        rivals["10"] = rivals.pop("1", 0.0)
    chances = {choice: rivals.get(choice.lower(), 0.0) for choice in choices}
    total = sum(chances.values())
    return {choice: chance / total for choice, chance in chances.items()} if total else {}


def _verdict_pattern(question: Question) -> str:
    if question.is_scale:
        return _NUMBER.format(top=list(question.choices)[-1])
    # In lower case, "a" is a word like any other.
    words = [f"(?-i:{each})" if len(each) == 1 else each for each in question.choices]
    synonyms = [rf"{each}(?!\.\d)" for each, word in _SYNONYMS.items() if word in question.choices]
    return _WORD.format(words="|".join(words + synonyms))


def _known(text: str, question: Question) -> str | None:
    if question.is_scale:
        low, *_, high = map(int, question.choices)
        return f"{float(text):g}" if low <= float(text) <= high else None
    word = text if text in question.choices else _SYNONYMS.get(text.lower(), text.lower())
    return word if word in question.choices else None  # Ignoring case, a long s matches too.


def _without_reasons(said: str) -> str:
    """Of a reply that is one JSON object, only the field with the verdict."""
    try:
        fields = msgspec.json.decode(said, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        return said
    verdicts = [f"{key}: {value}" for key, value in fields.items() if key.lower() in _KEYS]
    return verdicts[0] if len(verdicts) == 1 else said


def _words(text: str) -> str:
    words = (word if len(word) == 1 else word.lower() for word in re.findall(r"[^\W_]+", text))
    return f" {' '.join(words)} "
