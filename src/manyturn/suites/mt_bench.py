"""MT-Bench, from "Judging LLM-as-a-Judge with MT-Bench and Chatbot Arena" (Zheng et al., 2023)."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from manyturn.core.episodes import Score
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import ScriptTurn, Task
from manyturn.scorers.judging.prompts import spoken
from manyturn.suites.judged import Form, SuiteJudge, metric_name, rated, scorer_for
from manyturn.suites.reading import read_suite
from manyturn.suites.sources import Source, find_file, locate, look_for

log = logging.getLogger("manyturn")

_QUESTIONS = "fastchat/llm_judge/data/mt_bench/question.jsonl"
_REFERENCES = "fastchat/llm_judge/data/mt_bench/reference_answer/gpt-4.jsonl"
_PROMPTS = "fastchat/llm_judge/data/judge_prompts.jsonl"
SOURCE = Source(
    "lm-sys/FastChat", "0e6d3e4beaab66f4d3f93db72541a4abab8af28d", _QUESTIONS, _REFERENCES, _PROMPTS
)

_WITH_REFERENCE = ("math", "reasoning", "coding")
_TEMPERATURES = {"writing": 0.7, "roleplay": 0.7, "stem": 0.1, "humanities": 0.1}
_FORM = Form(re.compile(r"\[\[(\d+(?:\.\d+)?)\]\]"), "Rating: [[", "Rating: [[N]]")


class _Question(Struct):
    question_id: int | str
    category: str
    turns: Annotated[list[str], Meta(min_length=1, max_length=2)]
    reference: list[str] = []


class _Choice(Struct):
    turns: list[str]


class _Reference(Struct):
    question_id: int | str
    choices: Annotated[list[_Choice], Meta(min_length=1)]

    def entry(self) -> tuple[str, list[str]]:
        return str(self.question_id), self.choices[0].turns


class _Prompt(Struct):
    name: str
    system_prompt: str
    prompt_template: str

    def entry(self) -> tuple[str, dict[str, str]]:
        return self.name, {"template": self.prompt_template, "judge_system": self.system_prompt}


def mt_bench(*, path: str | None = None, judge: str | None = None) -> list[Task]:
    """Open questions of two turns, each reply rated from 1 to 10 by judge=[SPEC]."""
    file = find_file(place := locate(SOURCE, path), _QUESTIONS)
    questions = read_suite(file, _Question, lambda question: question, "MT-Bench's questions")
    references, prompts = {}, {}
    if found := _beside(place, file, _REFERENCES, "the questions' own, if any"):
        references = dict(read_suite(found, _Reference, _Reference.entry, "MT-Bench's references"))
    if found := _beside(place, file, _PROMPTS, "the rubric quality"):
        prompts = dict(read_suite(found, _Prompt, _Prompt.entry, "MT-Bench's judge prompts"))
    return [
        _task(each, references.get(str(each.question_id), each.reference), prompts, judge)
        for each in questions
    ]


def _beside(place: Path, questions: Path, name: str, instead: str) -> Path | None:
    folders = place, *questions.resolve().parents[:2]
    found = next(filter(None, (look_for(folder, name) for folder in folders)), None)
    if not found:
        log.warning(
            f"{name.rpartition('data/')[2]} is not beside {questions}, so the judge gets {instead}."
        )
    return found


def _task(
    question: _Question,
    references: Sequence[str],
    prompts: Mapping[str, Mapping[str, str]],
    judge: str | None,
) -> Task:
    category = metric_name(question.category)
    if category not in _WITH_REFERENCE or len(references) < len(question.turns):
        references = ()
    turns = []
    for at, text in enumerate(question.turns):
        name = f"single{'-math' * bool(references)}-v1{'-multi-turn' * at}"
        meta = {"groups": [f"turn_{at + 1}", category], **prompts.get(name, {})}
        reference = references[at] if references else None
        turns.append(ScriptTurn(text, reference, scorer_for("mt-bench", judge), meta=meta))
    meta = {"category": question.category, "references": list(references)}
    temperature = _TEMPERATURES.get(category, 0.0)
    return Task(str(question.question_id), turns=tuple(turns), meta=meta, temperature=temperature)


class Grader(SuiteJudge):
    """Rates the last reply, by the makers' prompt for its turn and category if the task has it."""

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        if "template" not in task.meta:
            return rated((await self.by_rubric(self.rubric, task, messages)).extracted, task)
        questions: list[str] = []
        answers: dict[int, str] = {}
        for message in messages:
            if message.role == "user":
                questions.append(message.text)
            elif message.role == "assistant":  # After tool calls, the last one is the answer.
                answers[len(questions)] = spoken(message)
        fields = {"question": questions[-1], "answer": answers[len(questions)]}
        fields |= {f"question_{at}": text for at, text in enumerate(questions, 1)}
        fields |= {f"answer_{at}": text for at, text in answers.items()}
        fields |= {f"ref_answer_{at}": text for at, text in enumerate(task.meta["references"], 1)}
        template, system = task.meta["template"], task.meta["judge_system"]
        return rated(await self.by_template(template, fields, _FORM, system), task)
