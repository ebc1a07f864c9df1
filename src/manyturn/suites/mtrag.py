"""MTRAG, a benchmark of conversations that are grounded in passages (Katsis et al., 2025)."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from manyturn.core.episodes import Score
from manyturn.core.interfaces import Scorer
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import ScriptTurn, Task
from manyturn.scorers.adapter import TextScorer, last_reply, required_answer
from manyturn.scorers.judging import Rubric, load_rubric
from manyturn.scorers.prose import MAX_EXTRACTED_CHARS
from manyturn.suites.judged import SuiteJudge, scorer_for
from manyturn.suites.reading import BLANK, as_shape, read_mixed
from manyturn.suites.sources import Source, find_file, locate

_REVISION = "cc5b1d481b391181b89f7ced860308482e785463"
_FILES = {
    "reference": "mtrag-human/generation_tasks/reference.jsonl",
    "rag": "mtrag-human/generation_tasks/RAG.jsonl",
    "un": "mtragun-human/generation_tasks/reference.jsonl",
    "rated": "mtrag-human/evaluations/reference_subset_with_human_evaluations.json",
}
_SYSTEM = (
    "Answer the user's last message from the passages below, in under 150 words. If they do not "
    "hold the answer, say that you do not have that information."
)
_DECLINES = Rubric(
    kind="checklist",
    per="turn",
    items=(
        "Does it give no factual answer at all, as when it says that it lacks the information?",
    ),
)
_ASKS = Rubric(
    kind="checklist",
    per="turn",
    items=("Does it ask the user to say more exactly what they mean?",),
)


class _Said(Struct):
    speaker: str
    text: str


class _Passage(Struct):
    document_id: str
    text: str | None = None


class _Question(Struct):
    task_id: str
    input: Annotated[list[_Said], Meta(min_length=1)]
    targets: Annotated[list[_Said], Meta(min_length=1)]
    answerability: str | Annotated[list[str], Meta(min_length=1)]
    contexts: list[_Passage] = []


class _Rated(Struct):
    """The file with people's ratings is one object, whose tasks point into its documents."""

    documents: list[_Passage] = []
    tasks: list[dict[str, Json]] = []


def mtrag(
    *,
    path: str | None = None,
    judge: str | None = None,
    kind: Literal["reference", "rag", "un", "rated"] | None = None,
) -> list[Task]:
    """Questions on given passages, deep in a conversation. ROUGE-L scores them, or judge=[SPEC]."""
    source = Source("IBM/mt-rag-benchmark", _REVISION, _FILES[kind or "reference"])
    names = [_FILES[kind]] if kind else list(_FILES.values())
    if kind in (None, "un"):
        names.insert(len(names) - (not kind), "mtragun_reference.jsonl")
    file, scorer = find_file(locate(source, path), *names), scorer_for("mtrag", judge)

    def read(record: dict[str, Json]) -> list[Task]:
        rated = as_shape(record, _Rated)
        documents = {each.document_id: each.text for each in rated.documents}
        return [
            _task(as_shape(each, _Question), documents, scorer) for each in rated.tasks or [record]
        ]

    return [task for part in read_mixed(file, [_Question, _Rated], read, "MTRAG") for task in part]


def _task(question: _Question, documents: Mapping[str, str | None], scorer: str) -> Task:
    passages = []
    for each in question.contexts:
        if (
            text := each.text if each.text is not None else documents.get(each.document_id)
        ) is None:
            raise ValueError(f"the passage {each.document_id} of {question.task_id} has no text")
        passages.append(text.strip())
    users, agents = _sides(question)
    turns = [ScriptTurn(user, assistant=said) for user, said in zip(users, agents, strict=False)]
    last = ScriptTurn(users[-1], question.targets[0].text.strip() or BLANK, scorer)
    shown = [f"Passage {at}:\n{text}" for at, text in enumerate(passages, 1)]
    label = question.answerability
    return Task(
        question.task_id,
        system="\n\n".join([_SYSTEM, *(shown or ["No passages were found."])]),
        turns=(*turns, last),
        cluster=question.task_id.partition("<::>")[0],
        meta={"answerability": (label if isinstance(label, str) else label[0]).strip().lower()},
    )


def _sides(question: _Question) -> tuple[list[str], list[str]]:
    """What the user and the agent said in turn. Neighbours from one speaker are joined."""
    texts: list[str] = []
    for said in question.input:
        if (speaker := said.speaker.strip().lower()) not in ("user", "agent", "assistant"):
            raise ValueError(f"the speaker {said.speaker!r} is neither user nor agent")
        if (speaker != "user") == (len(texts) % 2 == 1):
            texts.append(said.text)
        elif texts:
            texts[-1] += f"\n{said.text}"
        else:
            texts += ["", said.text]
    if len(texts) % 2 == 0:
        raise ValueError(f"the input of {question.task_id} does not end with the user")
    texts = [text.strip() or BLANK for text in texts]
    return texts[::2], texts[1::2]


def by_overlap() -> Scorer:
    """ROUGE-L with the reference answer."""

    def grade(reply: str, task: Task) -> Score:
        value = rouge_l(reply, str(required_answer(task)))
        return Score(value, reply.strip()[:MAX_EXTRACTED_CHARS] or None, {"rouge_l": value})

    return TextScorer(grade)


def rouge_l(reply: str, reference: str) -> float:
    """The F-measure of the longest common subsequence of words, unstemmed (Lin, 2004)."""
    said, wanted = (re.findall(r"[a-z0-9]+", text.lower()) for text in (reply, reference))
    places: dict[str, int] = {}
    for at, word in enumerate(wanted):
        places[word] = places.get(word, 0) | 1 << at
    row = full = (1 << len(wanted)) - 1
    for word in said:  # A row of the usual table as bits: each zero is a rise by one.
        matches = row & places.get(word, 0)
        row = ((row + matches) | (row - matches)) & full
    common = len(wanted) - row.bit_count()
    return 2 * common / (len(said) + len(wanted)) if common else 0.0


class Grader(SuiteJudge):
    """A rating against the reference, unless it decides the matter whether the reply declined."""

    rubrics = (_DECLINES, _ASKS, load_rubric("groundedness"))

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        label = task.meta.get("answerability")
        has_answer = label not in ("unanswerable", "conversational", "underspecified")
        first = _ASKS if label == "underspecified" else _DECLINES
        right = (await self.by_rubric(first, task, messages)).passed != has_answer
        value = faithfulness = float(right)
        if right and has_answer:
            value = (await self.by_rubric(self.rubric, task, messages)).extracted / 10
            faithfulness = (await self.by_rubric(self.rubrics[-1], task, messages)).value
        metrics = {
            "answerability_right": float(right),
            "faithfulness": faithfulness,
            "rouge_l": rouge_l(last_reply(messages), str(task.answer)),
        }
        return Score(value, value, metrics)
