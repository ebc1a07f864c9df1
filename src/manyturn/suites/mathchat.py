"""MathChat: GSM8K's problems, carried on as conversations (Liang et al., 2024)."""

import re
from collections.abc import Sequence
from itertools import count
from typing import Literal, TypeAlias

from msgspec import Struct

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import ScriptTurn, Task
from manyturn.scorers.judging import Rubric
from manyturn.scorers.numbers import in_digits, plain_maths
from manyturn.suites.gsm8k import final_number
from manyturn.suites.judged import SuiteJudge, scorer_for
from manyturn.suites.reading import BLANK, note_skipped, read_suite
from manyturn.suites.sources import Source, find_file, locate

Kind: TypeAlias = Literal["follow-up", "error-correction", "error-analysis", "problem-generation"]
_Turns: TypeAlias = tuple[ScriptTurn, ...]

_FILES: dict[Kind, str] = {
    "follow-up": "follow_up.jsonl",
    "error-correction": "error_correction.jsonl",
    "error-analysis": "error_analysis.jsonl",
    "problem-generation": "P2P_Generation.jsonl",
}
_SPEAKER = re.compile(r"(?<!\w)([AB]):")
_MARK = re.compile(r"\\ANSWER\{((?:[^{}]|\{[^{}]*\})*)\}")
_FORMULA = re.compile(r"\dx\d|\d!|\d\^\{?-?\d|\\pi\b|\\sqrt|[π√]")
_ASK_FOR_PROBLEM = "Set me a math problem. Then check my solution, and correct any mistake in it."
_ASK_FOR_NEW = (
    "I will give you a math problem. Write a new one that goes deeper into its topic or uses its "
    "ideas in another setting, and work out the solution."
)
_RUBRICS = {
    "error-analysis": Rubric(
        per="turn",
        scale=(1, 5),
        uses=("reference",),
        text="Does it find the mistake in the user's solution, explain it, and reach the right "
        "answer? 5: all three. 3: the right answer, with the mistake not found. 1: none of them.",
    ),
    "problem-generation": Rubric(
        per="turn",
        scale=(1, 5),
        text="Is it a new, well-posed problem on the ideas of the user's, with a right solution? "
        "5: all of that. 3: a fair problem whose solution has a mistake. 1: no new problem.",
    ),
}


class _Row(Struct):
    question: str
    answer: str
    followup: str | None = None
    error_correction: str | None = None
    """Also the key in the file of error analysis."""
    new_problem: str | None = None


def mathchat(
    *, path: str | None = None, kind: Kind | None = None, judge: str | None = None
) -> list[Task]:
    """Follow-up questions and corrections on word problems. Two open kinds need judge=[SPEC]."""
    name = f"MathChat Benchmark/{_FILES[kind or 'follow-up']}"
    source = Source("Zhenwen-NLP/MathChat", "f9d899866bd9146b0a2d91ff8362b4440c19adb0", name)
    file, rows = find_file(locate(source, path), name), count()

    def task(row: _Row) -> Task:
        found = kind or _kind_of(row, file.name)
        turns = _turns(row, found, scorer_for("mathchat", judge))
        return Task(f"{found}/{next(rows)}", turns=turns, meta={"kind": found})

    found = read_suite(file, _Row, task, f"MathChat's {kind}" if kind else "MathChat")
    tasks = [each for each in found if each.turns]
    if not tasks:
        raise InputError(f"No dialogue of {file} has two turns of A. Give path= the original file.")
    unscored = sum(not (t.checked or t.fixed) for each in tasks for t in each.turns)
    skipped = ["without exactly two turns of A"] * (len(found) - len(tasks))
    skipped += ["checks whose gold answer is not one number"] * unscored
    note_skipped(file, f"{len(tasks)} dialogues", skipped)
    return tasks


def _kind_of(row: _Row, file_name: str) -> Kind:
    """Both kinds of error share a key. A dialogue of analysis ends with A's verdict."""
    if row.error_correction is None:
        return "follow-up" if row.new_problem is None else "problem-generation"
    if "analysis" in file_name.lower() or "correction" in file_name.lower():
        return "error-analysis" if "analysis" in file_name.lower() else "error-correction"
    a, b = _speakers(row.error_correction)
    return "error-analysis" if len(a) > len(b) else "error-correction"


def _turns(row: _Row, kind: Kind, judged: str) -> _Turns:
    """None for a dialogue that the makers' scripts skip."""
    if kind == "problem-generation":
        seed = f"Problem: {row.question}\nSolution: {row.answer}"
        return ScriptTurn(_ASK_FOR_NEW, assistant="Go ahead."), ScriptTurn(seed, scorer=judged)
    key = "followup" if kind == "follow-up" else "error_correction"
    if (text := getattr(row, key)) is None:
        raise ValueError(f"it has no `{key}`")
    a, b = _speakers(text)
    if len(a) != 2 or not b:
        return ()
    if kind == "error-analysis":
        reference = f"{a[1]}\n\nThe right solution: {row.answer}"
        return ScriptTurn(_ASK_FOR_PROBLEM, assistant=a[0]), ScriptTurn(b[0], reference, judged)
    gold = final_number(row.answer)
    if kind == "error-correction":
        return ScriptTurn(a[0], assistant=b[0]), ScriptTurn(a[1], gold, "number")
    first = ScriptTurn(f"Solve this problem: {row.question}", gold, "number", metric="turn_1")
    return first, *(_follow_up(a[at], "".join(b[at : at + 1]), f"turn_{at + 2}") for at in (0, 1))


def _speakers(dialogue: str) -> tuple[list[str], list[str]]:
    _, *parts = _SPEAKER.split(dialogue)
    said = [(who, text.strip() or BLANK) for who, text in zip(parts[::2], parts[1::2], strict=True)]
    return [text for who, text in said if who == "A"], [text for who, text in said if who == "B"]


def _follow_up(question: str, solution: str, metric: str) -> ScriptTurn:
    """The gold is the last mark, else what follows "answer is". It may have a unit around it."""
    marks = _MARK.findall(solution) or re.split("(?i)answer is", solution)[1:]
    text = plain_maths(marks[-1]) if marks else ""
    numbers = in_digits(text)
    if len(numbers) != 1 or numbers[0].written is None or _FORMULA.search(f"{marks[-1]} {text}"):
        return ScriptTurn(question)
    gold = text[numbers[0].start : numbers[0].end]
    places = len(decimals[1]) if (decimals := re.search(r"\.(\d\d+)", gold)) else 0
    # 126.67 stands for 126⅔, which a model may round otherwise.
    scorer = f"number:tolerance={5 / 10 ** (places + 1):g}" if places else "number"
    return ScriptTurn(question, gold, scorer, metric=metric)


class Grader(SuiteJudge):
    """Rates an analysis or a new problem from 1 to 5."""

    rubrics = tuple(_RUBRICS.values())

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        return await self.by_rubric(_RUBRICS[task.meta["kind"]], task, messages)
