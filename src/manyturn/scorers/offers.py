"""What a reply offers for later turns to refer to: the items of its list, and its names."""

import re
from collections.abc import Iterator, Set

from manyturn.scorers.mentions import Phrase, Words
from manyturn.scorers.prose import is_question, sentences

MAX_NAME_WORDS = 6

# Words that any reply may hold, so that sharing one with an earlier reply shows nothing.
_COMMON = """
a about absolutely after all also alright an and any are as at be been before behold but by called
can certainly could course d description did do each even every for from go got great had has have
he hello her here hers hi him his how i idea if imagine in into introducing is it its just known
let like ll m may maybe me meet more most my name named names no not now of oh ok okay on once one
only option or our out over perhaps re s sentence she short shorter so some sorry suggest
suggestion sure t than that the their them then there these they this those through to try under
up upon ve version very was we well were what when where which while who whose will with would yes
you your"""
COMMON = frozenset(_COMMON.split())

_NUMBER = re.compile(r"(?<![^\s*#(])(\d{1,2})[.):]\**+\s")
_BULLET = re.compile(r"^[-*•] ++(.+)", re.MULTILINE)
_SEPARATOR = re.compile(r"[,;] (?:and |or )?| and | or ")
_MARKED = re.compile(r"\*\*([^*\n]{1,80})\*\*|[\"“]([^\"“”\n]{1,80})[\"”]")
_LINKS = {"of", "the", "s", "and", "de", "von"}
_LEAD_IN = re.compile(r"\A[^\n:]{0,200}:[*_]{0,2}\s")


def list_items(reply: str) -> list[str]:
    """The items of a list: numbered, or else bulleted, one a line, or set off by commas."""
    marks: list[re.Match[str]] = []
    for mark in _NUMBER.finditer(reply):
        if int(mark[1]) == len(marks) + 1:
            marks.append(mark)
    if marks:
        ends = [*(mark.start() for mark in marks[1:]), len(reply)]
        items = [reply[mark.end() : end].strip() for mark, end in zip(marks, ends, strict=True)]
        # What follows the last item is a sign-off, unless the other items have paragraphs too.
        paragraphs = items[0].count("\n\n") + 1 if len(items) > 1 else 1
        return [*items[:-1], "\n\n".join(items[-1].split("\n\n")[:paragraphs])]
    if bullets := _BULLET.findall(reply):
        return bullets
    lines = [line for line in body(reply).splitlines() if line.strip()]
    parts = _SEPARATOR.split(lines[0]) if len(lines) == 1 else lines
    is_list = len(parts) > 1 and all(len(part.split()) <= MAX_NAME_WORDS for part in parts)
    return parts if is_list else []


def body(reply: str) -> str:
    """A reply without a lead-in such as "Here is a shorter one:" and without a closing question."""
    reply = reply.strip()
    lead_in = _LEAD_IN.match(reply)
    if lead_in and re.search(r"(?i)\b(?:here|version|sure)\b", lead_in[0]):
        reply = reply[lead_in.end() :]
    spans = [span for span in sentences(reply) if reply[slice(*span)].strip()]
    if len(spans) > 1 and "\n" in reply and is_question(reply, spans[-1]):
        reply = reply[: spans[-1][0]]
    return reply.strip()


def names(text: str, given: Set[str]) -> list[Phrase]:
    """The names in a text, likeliest first. One made only of `given` words does not count."""
    marked = [Words(match[1] or match[2]).folded for match in _MARKED.finditer(text)]
    words = Words(text)
    found = []
    for each in (*marked, *_capitalised(words), words.folded if text.islower() else []):
        if len(each) <= MAX_NAME_WORDS:
            own = [at for at, word in enumerate(each) if word not in given and word not in COMMON]
            if own:
                start = next(at for at, word in enumerate(each) if word not in COMMON)
                found.append(tuple(each[start : own[-1] + 1]))
    return found


def _capitalised(words: Words) -> Iterator[list[str]]:
    run: list[str] = []
    for gap, written in zip(words.gaps, words.written, strict=False):
        is_capital = written[0].isupper()
        continues = gap in (" ", "-", "'", " & ") and (is_capital or written in _LINKS)
        if run and not (continues or gap in ("-", "'")):
            yield run
            run = []
        if run or is_capital:
            run.append(written.casefold())
    yield run
