"""Shards without a model: the question first, then the other sentences in their order."""

import re

from manyturn.tasks.sentences import split_sentences

_MAX_SPLIT_CHARS = 1000

_COMPUTE = "calculate|compute|determine|find|solve|work out"
_QUESTION = re.compile(r"[?？؟][\"'’”*)]*(?:\Z|\n)|\A(?:How (?:many|much)|What is)\b")
_ORDER = re.compile(
    rf"(?:\A(?:please |now,? )?|, )(?:{_COMPUTE})\b|\A(?:please )?(?:write|give|list|name|tell"
    r"|explain|describe|summari[sz]e|translate|create|draft|suggest|recommend|pick|choose|help)\b",
    re.IGNORECASE,
)
_IF = r"(?:[Ii]f|(?:[Gg]iven|[Kk]nowing) that|(?:[Aa]ssuming|[Ss]upposing)(?: that)?)"
_PREPOSITION = r"(?:about|after|at|by|during|for|in|on|over|to|with)"
_CONDITION_FIRST = (
    re.compile(
        rf"{_IF} (?P<fact>.+?), +(?:then,? )?"
        rf"(?P<ask>(?:(?:{_PREPOSITION} )?(?:how|what)|{_COMPUTE})\b.+)"
    ),
    re.compile(rf"{_IF} (?P<fact>(?:[^,]|,\d)+?) +(?:then )?(?P<ask>how (?:many|much)\b.+)"),
)
_CONDITION_LAST = re.compile(
    r"(?P<ask>(?:How|What|Which|Calculate)(?: +\S+?){3,}?),?(?<! even)(?<! only)(?<! as)"
    rf" {_IF} (?P<fact>.+?)(?P<stop>[?.])"
)
# In "If it leaks, after 3 days, how much is left?" the days belong to the question.
_DANGLING = re.compile(rf", {_PREPOSITION}(?: [^\s,]+){{1,4}}\Z")


def shards_by_rule(prompt: str) -> tuple[str, ...]:
    """A condition inside the question becomes a shard. All else stays word for word."""
    sentences = list(split_sentences(prompt))
    start, stop = _request(sentences)
    question, conditions = _without_condition(sentences[start])
    opening = " ".join([question, *sentences[start + 1 : stop]])
    return (opening, *sentences[:start], *conditions, *sentences[stop:])


def _request(sentences: list[str]) -> tuple[int, int]:
    """Opening questions; else the last run of questions; else the first order; else the start."""
    questions = {at for at, each in enumerate(sentences) if _QUESTION.search(each)}
    if not questions:
        first = next((at for at, each in enumerate(sentences) if _ORDER.search(each)), 0)
        return first, first + 1
    start = stop = 0 if 0 in questions else max(questions)
    while start - 1 in questions:
        start -= 1
    while stop in questions:
        stop += 1
    return start, stop


def _without_condition(question: str) -> tuple[str, list[str]]:
    """After "Suppose", a condition is a sentence in whatever mood it was written."""
    if len(question) > _MAX_SPLIT_CHARS or re.search('[\n`"“]', question):
        return question, []
    for pattern in _CONDITION_FIRST:
        if (found := pattern.fullmatch(question)) and not _DANGLING.search(found["fact"]):
            return found["ask"][0].upper() + found["ask"][1:], [f"Suppose {found['fact']}."]
    if found := _CONDITION_LAST.fullmatch(question):
        return found["ask"] + found["stop"], [f"Suppose {found['fact'].rstrip('.')}."]
    return question, []
