"""What a curator is asked about a failure, and how its answer changes the lessons."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from manyturn.context.reading import clipped, transcript
from manyturn.context.search import terms
from manyturn.core.episodes import Episode
from manyturn.core.text import printable
from manyturn.data.answers import Answers, expected

MAX_LESSONS = 50
MAX_LESSON_CHARS = 300
MAX_EDITS = 3
_MIN_TERMS = 2
_ALIKE_SHARE = 0.6
_ANSWER_TOKENS = 100

Change: TypeAlias = Literal["inserted", "updated", "deleted"]
Rejection: TypeAlias = Literal["answer", "quote", "duplicate", "length", "full", "number"]

_PROMPT = (
    "An assistant failed in this conversation:\n\n{conversation}\n\n{expected}{lessons}"
    "Write one short, general lesson that would help an assistant to avoid this kind of mistake "
    "in other conversations. Use no name, number or answer from this one. {forms}"
)
_FIRST_FORM = "Write only the lesson, as one sentence."
_FORMS = (
    "Write only the lesson, as one sentence. If a lesson above only needs correcting, write "
    "UPDATE, its number, a colon and the new sentence. If one is wrong, write DELETE and its "
    "number. If they already cover this mistake, write NONE."
)
_DECORATION = re.compile(r"^\s*([-*•>]|\d{1,3}[.)])\s+|\*\*|`")
_LABEL = r"(?:\s+lesson)?\s*[#(]?"
_INSERT = re.compile(
    r"(?:INSERT\b\s*:?|(?i:insert|add|(?:new )?lesson)\s*\d*\s*:)\s*(?P<text>\S.*)"
)
_UPDATE = re.compile(rf"update{_LABEL}(?P<at>\d{{1,6}})\)?\s*[:.,–—-]+\s*(?P<text>\S.*)", re.I)
_DELETE = re.compile(rf"delete:?{_LABEL}(?P<at>\d{{1,6}})\)?\s*($|[:.–—(-])(?P<text>)", re.I)
_NO_LESSON = re.compile(r"#|(NONE|UPDATE|DELETE)\b|(?i:none|sure|okay|certainly)\W*$|.*:$")
_SPEAKER = re.compile(r"(User|Assistant|System|Tool result):")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])")


@dataclass(frozen=True, slots=True)
class Edit:
    """Without a number it inserts, and without a text it deletes."""

    text: str = ""
    number: int | None = None


def prompt_for(episode: Episode, lessons: Sequence[str], read_tokens: int) -> str:
    answers = ", ".join(expected(episode.task)) if episode.task else ""
    listed = "".join(f"{number}. {lesson}\n" for number, lesson in enumerate(lessons, 1))
    return _PROMPT.format(
        conversation=clipped(transcript(episode.messages), read_tokens),
        expected=f"The right answer was: {clipped(answers, _ANSWER_TOKENS)}\n\n" if answers else "",
        lessons=f"Lessons from earlier failures:\n{listed}\n" if lessons else "",
        forms=_FORMS if lessons else _FIRST_FORM,
    )


def edits_in(answer: str, *, truncated: bool) -> list[Edit]:
    """The edits that an answer spells out, or else its first line of prose as a new lesson."""
    if truncated:  # Half a sentence is no lesson, and half of "DELETE 12" is another order.
        answer = answer[: max(map(answer.rfind, "\n.!?。！？")) + 1]
    lines = [line for each in answer.splitlines() if (line := _DECORATION.sub("", each).strip())]
    edits = []
    for line in lines:
        if found := _UPDATE.match(line) or _DELETE.match(line):
            edits.append(Edit(_lesson(found["text"]), int(found["at"])))
        elif found := _INSERT.match(line):
            edits.append(Edit(_lesson(found["text"])))
    if edits or (lines and re.match(r"NONE\b|(?i:none)\W*$", lines[0])):
        return edits[:MAX_EDITS]
    return [Edit(_lesson(line)) for line in lines if not _NO_LESSON.match(line)][:1]


def applied(
    edits: Sequence[Edit], lessons: Sequence[str], answers: Answers, conversation: str = ""
) -> tuple[tuple[str, ...], list[Change | Rejection]]:
    """The lessons after the edits, and what came of each. Numbers are those that were shown."""
    kept = dict(enumerate(lessons, 1))
    outcomes: list[Change | Rejection] = []
    for fresh, edit in enumerate(edits, len(lessons) + 1):
        others = [lesson for number, lesson in kept.items() if number != edit.number]
        if edit.number is not None and (edit.number not in kept or edit.number > len(lessons)):
            outcomes.append("number")
        elif edit.number is not None and not edit.text:
            del kept[edit.number]
            outcomes.append("deleted")
        elif rejection := _fault(edit.text, others, answers, conversation):
            outcomes.append(rejection)
        elif edit.number is None and len(kept) >= MAX_LESSONS:
            outcomes.append("full")
        else:
            kept[edit.number or fresh] = edit.text
            outcomes.append("updated" if edit.number else "inserted")
    return tuple(kept.values()), outcomes


def _lesson(text: str) -> str:
    """The text on one line; if it is too long, its first sentence."""
    text = " ".join(printable(text).split())
    if len(text) > 2 and text[0] in '"“' and text[-1] in '"”':
        text = text[1:-1]
    return text if len(text) <= MAX_LESSON_CHARS else _SENTENCE_END.split(text)[0]


def _fault(
    lesson: str, others: Sequence[str], answers: Answers, conversation: str
) -> Rejection | None:
    words = set(terms(lesson))
    if answers.given_in(lesson):
        return "answer"
    if len(words) < _MIN_TERMS or len(lesson) > MAX_LESSON_CHARS:
        return "length"
    if _SPEAKER.match(lesson) or lesson in " ".join(conversation.split()):
        return "quote"  # A small curator often just copies what it was shown.
    known = (set(terms(other)) for other in others)
    alike = any(len(words & each) >= _ALIKE_SHARE * len(words | each) for each in known)
    return "duplicate" if alike else None
