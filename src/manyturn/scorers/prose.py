"""The shape of a reply: its sentences, its questions, and where it marks an answer."""

import re
import unicodedata
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]

MAX_EXTRACTED_CHARS = 200
MAX_MARKS = 50
MAX_MARKED_CHARS = 400

CORRECTION = re.compile(
    r"\b(?:wait|actually|correction|corrected|mistake|sorry|revised|updated|apolog\w{1,4})\b", re.I
)
_SENTENCE_END = re.compile(r"\n++|[。！？]|[.!?][*_\"”')]{0,3}+(?=\s)")
_QUESTION = re.compile(r"[?？][*_\"”')\s]{0,8}+\Z")
_MARK = re.compile(
    r"\\boxed *+\{|####(?= *+[-$]{0,2}[\d.,/]++ *+$)|^A:|答案[是为:：]"
    r"|[Aa](?:nswer|NSWER)[*_]{0,2}+(?: *+[:=]| (?:is|remains|would be|should be)\b(?! not\b))",
    re.MULTILINE,
)
_LEAD_IN = re.compile(r"[\s*_:]{0,40}+(?:\\\[\s{0,9}|\$\$\s{0,9})?")
_BRACE = re.compile(r"[{}]")
_AFTERTHOUGHT = re.compile(r"\s{0,4}(?:or|alternatively)\b", re.IGNORECASE)
_THOUGHT = re.compile(r"<(think|thinking|reasoning)>.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_UNOPENED_THOUGHT = re.compile(r"\A.*</(?:think|thinking|reasoning)>", re.DOTALL | re.IGNORECASE)
_MARK_RUN = re.compile(r"(?:[^\w\x00-\x7f]|[\uff9e\uff9f]){30}")


def normalised(text: str) -> str:
    """The text in Unicode's compatibility form, with plain apostrophes and minus signs."""
    if text.isascii():
        return text
    # Normalising sorts each run of combining marks in quadratic time, so long runs are broken.
    text = unicodedata.normalize("NFKC", _MARK_RUN.sub(r"\g<0> ", text))
    return text.replace("’", "'").replace("−", "-")


def without_thoughts(text: str) -> str:
    """The text without reasoning in tags, wherever that stands."""
    return _UNOPENED_THOUGHT.sub("", _THOUGHT.sub("", text)).strip()


def sentences(text: str, start: int = 0, stop: int | None = None) -> list[Span]:
    """The spans of the sentences and lines of a text, or of a stretch of it."""
    stop = len(text) if stop is None else min(stop, len(text))
    ends = [match.end() for match in _SENTENCE_END.finditer(text, start, stop)]
    return list(zip([start, *ends], [*ends, stop], strict=True))


def is_question(text: str, span: Span) -> bool:
    """Whether this sentence asks."""
    return _QUESTION.search(text, max(span[0], span[1] - 9), span[1]) is not None


def asks(reply: str) -> bool:
    """Whether the reply is blank or ends in a question."""
    reply = reply.strip()
    return not reply or is_question(reply, (0, len(reply)))


def unmatched(reply: str) -> str | None:
    """What to record of a reply in which nothing known was found: its start, unless it asks."""
    return None if asks(reply) else reply.strip()[:MAX_EXTRACTED_CHARS]


def marked_answers(text: str) -> list[Span]:
    r"""What follows each mark such as `Answer:`. `\boxed`, `####` and `final answer` outrank it."""
    final: list[Span] = []
    plain: list[Span] = []
    for mark in list(_MARK.finditer(text))[-MAX_MARKS:]:
        if mark[0].endswith("{"):
            final.append((mark.end(), _closing_brace(text, mark.end())))
            continue
        lead_in = _LEAD_IN.match(text, mark.end())
        start = lead_in.end() if lead_in else mark.end()
        span, *later = sentences(text, start, start + MAX_MARKED_CHARS)
        if later and _AFTERTHOUGHT.match(text, span[1]) and not is_question(text, later[0]):
            span = (start, later[0][1])
        before = text[max(0, mark.start() - 6) : mark.start()].lower()
        if not is_question(text, span):
            (final if mark[0] == "####" or before == "final " else plain).append(span)
    return final or plain


def standing(text: str, spans: list[Span]) -> list[Span]:
    """Those of these answers, in order, that the reply did not go on to correct."""
    for index in range(len(spans) - 1, 0, -1):
        if CORRECTION.search(text, spans[index - 1][1], spans[index][0]):
            return spans[index:]
    return spans


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, start, start + MAX_MARKED_CHARS):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return min(len(text), start + MAX_MARKED_CHARS)
