"""Whether an answer keeps to a passage, and a question leans on earlier turns, by words alone."""

import re
from collections.abc import Sequence

from manyturn.envs.users.facts import terms, values

MIN_SUPPORT = 0.6

_LIST_NUMBER = re.compile(r"^[\s*#]*\d{1,2}[.)]\s", re.MULTILINE)
_FRAMING = terms(
    "according passage text document based states says mentions however additionally include "
    "including example such because while means"
)
_POINTS_BACK = re.compile(
    r"""\b(?:it|its|they|them|their|theirs|he|him|his|she|her|those|these|this|ones
        |else|instead|other|others|another|former|latter|(?:the\ same)|(?:which|that|each)\ one
        |(?:what|how)\ about|you\ (?:just\ )?(?:said|say|mentioned|mean|described)|i\ meant?)\b
    | (?:^|\b(?:is|was|does|did|do|will|would|can|could|has|if|of|for|in|on|to|about|after|before
        |with|than|from|by|at|like)\ )that\b
    | \b(?:that|there|then|so|too)\W*$
    | ^\W*(?:and|but|so|then|also)\b | ^\W*(?:why|how\ so)\W*$""",
    re.IGNORECASE | re.VERBOSE,
)
_POINTS_NOWHERE = re.compile(
    r"\bit (?:\w+ly )?(?:takes?|costs?) (?:\w+ )?(?:to|for)\b"
    r"|\bit (?:possible|true|necessary|safe|ok|okay|legal|better|allowed) (?:to|that|for)\b"
    r"|\b(?:this|these) (?:year|week|month|days)\b|\b(?:is|are|was|were) there\b",
    re.IGNORECASE,
)
_NAMES_THE_SOURCE = re.compile(
    r"\b(?:the|this|that) (?:given |provided |above )?(?:passage|excerpt)\b"
    r"|\b(?:according to|based on) (?:the|this) (?:text|document)\b",
    re.IGNORECASE,
)


def foreign_values(answer: str, passage: str, questions: Sequence[str]) -> list[str]:
    """The answer's numbers and codes that neither the passage nor the user gave."""
    return sorted(values(_LIST_NUMBER.sub("", answer)) - values(passage, *questions))


def support(answer: str, passage: str, questions: Sequence[str]) -> float:
    """The share of the words that the answer adds to the questions which the passage holds."""
    added = terms(_LIST_NUMBER.sub("", answer)) - terms(*questions) - _FRAMING
    return len(added & terms(passage)) / len(added) if added else 1.0


def leans_back(question: str) -> bool:
    """Whether it has a pronoun or an ellipsis for something said earlier. It knows only English."""
    return bool(_POINTS_BACK.search(_POINTS_NOWHERE.sub("", question.strip())))


def names_the_source(question: str) -> bool:
    """A real user has not seen the passage, and would not speak of it."""
    return bool(_NAMES_THE_SOURCE.search(question))
