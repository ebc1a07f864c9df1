"""GSM8K, from "Training Verifiers to Solve Math Word Problems" (Cobbe et al., 2021)."""

import re
from itertools import count
from typing import Literal

from msgspec import Struct

from manyturn.core.tasks import Task
from manyturn.scorers.numbers import parse_number
from manyturn.suites.reading import read_suite
from manyturn.suites.sources import Source, find_file, locate

_FINAL = re.compile(r"(?:\A|\n)(?:####|A:) *(.+)\Z")


class _Problem(Struct):
    question: str
    answer: str | int = ""
    ground_truth: str = ""
    """The file of model solutions has this in place of `answer`."""


def gsm8k(*, path: str | None = None, split: Literal["test", "train"] = "test") -> list[Task]:
    """School word problems, whole and a sentence a turn."""
    name = f"grade_school_math/data/{split}.jsonl"
    source = Source("openai/grade-school-math", "3101c7d5072418e28b9008a6636bde82a006892c", name)
    file = find_file(locate(source, path), name)
    prefix, rows = "GSM8K-train" if "train" in (split, file.stem) else "GSM8K", count()

    def task(problem: _Problem) -> Task:
        answer = final_number(str(problem.answer) or problem.ground_truth)
        return Task(f"{prefix}/{next(rows)}", problem.question, answer=answer, scorer="number")

    return read_suite(file, _Problem, task, "GSM8K")


def final_number(solution: str) -> str:
    """The number that a worked solution ends on, without its commas."""
    final = _FINAL.search(solution.strip())
    number = (final[1] if final else solution.rpartition("####")[2]).strip().replace(",", "")
    if parse_number(number) is None:
        raise ValueError("its answer does not end in #### and a number")
    return number
