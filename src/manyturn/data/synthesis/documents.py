"""Dialogues about the user's documents, in which the assistant has a passage and keeps to it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from manyturn.core.episodes import Episode
from manyturn.core.errors import ContextOverflowError, InputError
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.data.sifting import NO_VERDICT, RejectedError
from manyturn.data.synthesis import grounding
from manyturn.data.synthesis.keeping import Check
from manyturn.data.synthesis.talking import HINTS, Talk, check_ending, said
from manyturn.envs.search.folder import folder_at
from manyturn.envs.search.index import Passage
from manyturn.envs.users import cues
from manyturn.scorers.judging import Rubric, grade

WANTED_CHARS = 400
FEWEST_CHARS = 100

CHECKS = {
    "unsupported": "an answer that the passage does not support",
    "standalone": "a follow-up that does not lean on earlier turns",
    **NO_VERDICT,
}

_SYSTEM = (
    "Answer the user's questions briefly, using only the passage below, which they cannot see."
)
_SUPPORTED = Rubric(
    kind="checklist",
    per="turn",
    items=("Do the passages support every claim that it makes?",),
    uses=("passages",),
)
_LEANS = Rubric(
    kind="checklist",
    items=("Does the user's last message need the earlier messages to be understood?",),
)
_HINTS = HINTS | {
    "user": "Write one short question, and do not mention the passage.",
    "standalone": 'Use "it", "they" or "that" in place of a name that has come up.',
}


def document_tasks(
    folder: Path, personas: Sequence[str], system: str | None, seed: int
) -> list[Task]:
    """A task for each passage, shuffled so that a limit takes some of every document."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name one that holds text, Markdown or HTML.")
    passages = folder_at(folder.resolve()).refresh().index.passages
    tasks = {}
    for passage in _joined(passages):
        key, text = digest(passage.text)[:12], f"[{passage.title}]\n{passage.text}"
        persona = personas[derive_seed(key) % len(personas)]
        tasks[key] = Task(
            f"passage-{key}",
            passage.title,
            (passage.title,),
            system=f"{system or _SYSTEM}\n\n{text}",
            cluster=passage.document,
            meta={"passages": [text], "persona": persona},
        )
    if not tasks:
        raise InputError(f"No document in {folder} has {FEWEST_CHARS} characters. Add longer ones.")
    return sorted(tasks.values(), key=lambda task: derive_seed(seed, task.id))


def _joined(passages: Iterable[Passage]) -> Iterator[Passage]:
    """A short passage cannot feed several questions, so it takes in those that follow it."""
    for _, of_document in groupby(passages, attrgetter("document")):
        joined: list[Passage] = []
        for passage in of_document:
            if joined and (len(joined[-1].text) < WANTED_CHARS or len(passage.text) < FEWEST_CHARS):
                joined[-1] = replace(joined[-1], text=f"{joined[-1].text}\n\n{passage.text}")
            else:
                joined.append(passage)
        yield from (passage for passage in joined if len(passage.text) >= FEWEST_CHARS)


def _request(task: Task, so_far: str) -> str:
    passage = f"A passage, which the person has not seen:\n{task.meta['passages'][0]}\n\n"
    if not so_far:
        return f"{passage}Write the person's first message: one question that the passage answers."
    return (
        f"{passage}The conversation so far:\n{so_far}\n\nWrite the person's next message: one new "
        "question that the passage answers. It must refer back to the conversation with a word "
        'such as "it", "they" or "that".'
    )


def _test_question(task: Task, earlier: Sequence[Message], text: str) -> None:
    if grounding.names_the_source(text):
        raise RejectedError("user", f"it spoke of the passage: {text}")


def _test_wording_of_question(task: Task, earlier: Sequence[Message], text: str) -> None:
    _test_question(task, earlier, text)
    if not cues.requests(text):
        raise RejectedError("user", f"it asked nothing: {text}")
    if earlier and not grounding.leans_back(text):
        raise RejectedError("standalone", text)


def _test_answer(task: Task, earlier: Sequence[Message], text: str) -> None:
    if foreign := grounding.foreign_values(text, task.system or "", _questions(earlier)):
        raise RejectedError("unsupported", f"{foreign[0]} is not in the passage: {text}")


def _test_wording_of_answer(task: Task, earlier: Sequence[Message], text: str) -> None:
    _test_answer(task, earlier, text)
    share = grounding.support(text, task.system or "", _questions(earlier))
    if share < grounding.MIN_SUPPORT:
        raise RejectedError("unsupported", f"{share:.0%} of its words are in the passage: {text}")


def _questions(earlier: Sequence[Message]) -> list[str]:
    return [message.text for message in earlier if message.role == "user"]


BY_RULE = Talk("documents", _request, _HINTS, _test_wording_of_question, _test_wording_of_answer)
BY_JUDGE = Talk("documents", _request, _HINTS, _test_question, _test_answer)


def judged_by(judge: Model) -> Check:
    """A judge reads meaning, in any language, so it takes the place of the tests of wording."""

    async def check(episode: Episode) -> None:
        await check_ending(episode)
        messages = said(episode.messages)
        for replied in range(2, len(messages) + 1, 2):
            question, answer = messages[replied - 2 : replied]
            if replied > 2 and not await _holds(judge, _LEANS, messages[:replied], episode.task):
                raise RejectedError("standalone", question.text)
            if not await _holds(judge, _SUPPORTED, messages[:replied], episode.task):
                raise RejectedError("unsupported", answer.text)

    return check


async def _holds(judge: Model, rubric: Rubric, messages: list[Message], task: Task | None) -> bool:
    try:
        result = await grade(judge, rubric, messages, task)
    except ContextOverflowError as error:
        raise RejectedError("no_verdict", "it does not fit the judge's context") from error
    if result.score is None:
        raise RejectedError("no_verdict", result.problem)
    return result.score == 1
