"""Whether shards say what their prompt says, and no more."""

import re
from collections.abc import Sequence

from manyturn.core.tasks import Task
from manyturn.data.answers import Answers, expected
from manyturn.data.rejections import Fault
from manyturn.data.sharding.facts import Facts, facts_of
from manyturn.scorers.mentions import phrase
from manyturn.scorers.numbers import parse_number
from manyturn.scorers.prose import marked_answers

CHECKS = {
    "kind": "not being a single request",
    "cut_off": "a writer that ran out of tokens",
    "single": "having fewer than two shards",
    "answer": "giving the answer away",
    "question_lost": "losing the question",
    "number_lost": "losing a number",
    "number_added": "adding a number",
    "name_lost": "losing a name",
    "name_added": "adding a name",
    "concat": "scoring less in concat than in full",
}
_MAX_LISTED = 5
_QUESTION = re.compile(r"[?？؟](?:\W|\Z)|\b(?:calculate|compute|determine|find)\b", re.IGNORECASE)
_ASKING = re.compile(
    r"[?？؟]|\b(?:how|what|whether|calculate|compute|determine|find|figure|solve|work out|tell|help"
    r"|please|(?:i|we)(?: want| need| would like|['’]d like))\b|^(?:which|who|when|where|why|give"
    r"|write|list|name|show|get|check|return|make|create|pick|choose|explain)\b",
    re.IGNORECASE | re.MULTILINE,
)


def fault_in(task: Task, shards: Sequence[str]) -> Fault | None:
    """The first of the checks that need no model which these shards fail."""
    if len(shards) < 2:
        return Fault("single", "it is in one piece" if shards else "there is no list")
    text = "\n".join(shards)
    asked, told = facts_of(task.prompt), facts_of(text)
    if _marks_answer(task, text) or _adds_answer(task, text, asked, told):
        return Fault("answer", "the answer is stated")
    if _QUESTION.search(task.prompt) and not _ASKING.search(text):
        return Fault("question_lost", "nothing says what is asked for")
    for check, found, verb in (
        ("number_lost", asked.numbers_not_in(told), "missing"),
        ("number_added", told.numbers_not_in(asked), "not in the request"),
        ("name_lost", asked.names_not_in(told), "missing"),
        ("name_added", told.names_not_in(asked), "not in the request"),
    ):
        if found:
            listed = ", ".join(found[:_MAX_LISTED])
            return Fault(check, f"{listed} {'is' if len(found) == 1 else 'are'} {verb}")
    return None


def _marks_answer(task: Task, text: str) -> bool:
    """Such as "The answer is 5", which is a leak even if the prompt has a 5 or says the same."""
    marked = [text[start:stop].strip("* \n") for start, stop in marked_answers(text)]
    return any(
        phrase(said) == phrase(answer) != ()
        or ((value := parse_number(said)) is not None and value == parse_number(answer))
        for said in marked
        for answer in expected(task)
    )


def _adds_answer(task: Task, text: str, asked: Facts, told: Facts) -> bool:
    if isinstance(task.answer, str) and (value := parse_number(task.answer)) is not None:
        return any(value in read and read.isdisjoint(asked.values) for read in told.numbers)
    answers = Answers()
    answers.add(task)
    return answers.given_in(text) and not answers.given_in(task.prompt)
