"""HumanEval, from "Evaluating Large Language Models Trained on Code" (Chen et al., 2021)."""

import re
import textwrap

from msgspec import Struct

from manyturn.core.errors import InputError
from manyturn.core.tasks import Task
from manyturn.scorers.running.code import code
from manyturn.scorers.running.fences import MAX_REPLY_CHARS, fenced_blocks
from manyturn.scorers.running.programs import find_program, parse, with_lead
from manyturn.scorers.running.trial import RunningScorer, Trial
from manyturn.suites.reading import read_suite
from manyturn.suites.sources import Source, find_file, locate

SOURCE = Source(
    "openai/human-eval", "6d43fb980f9fee3c892a914eda09951f772ad10d", "data/HumanEval.jsonl.gz"
)


class _Problem(Struct):
    task_id: str
    prompt: str
    entry_point: str
    test: str

    def task(self) -> Task:
        if not self.entry_point.isidentifier() or f"def {self.entry_point}" not in self.prompt:
            raise ValueError("its prompt does not define its entry_point")
        prompt = request_for(self.prompt)
        return Task(
            self.task_id,
            prompt,
            (prompt,),
            f"{self.test}\n\ncheck({self.entry_point})",  # The tests never call it themselves.
            "suite:humaneval",
            meta={"stub": self.prompt, "entry_point": self.entry_point},
            protocol="full",
        )


def humaneval(*, path: str | None = None) -> list[Task]:
    """Python functions to complete from their docstrings, tested in the sandbox."""
    file = find_file(locate(SOURCE, path), *SOURCE.files, "data/HumanEval.jsonl")
    return read_suite(file, _Problem, _Problem.task, "HumanEval")


def request_for(stub: str) -> str:
    """The message that asks for a function."""
    return f"Complete this function:\n```python\n{stub.strip()}\n```"


class Grader(RunningScorer):
    """The scorer `code` on the stub and the reply, as the stub has imports and helpers."""

    language = "python"

    def __init__(self) -> None:
        self._code = code()

    def check(self, task: Task) -> None:
        if not task.meta.keys() >= {"stub", "entry_point"}:
            raise InputError("It is not a task of the suite humaneval. Use the scorer code.")
        self._code.check(task)

    async def run(self, task: Task, reply: str) -> Trial:
        stub, name = task.meta["stub"], task.meta["entry_point"]
        return await self._code.run(task, _program(stub, name, reply[-MAX_REPLY_CHARS:]))


def _program(stub: str, name: str, reply: str) -> str:
    """The reply is the whole function, or only its body. With neither there is no program."""
    stub = stub.rstrip() + "\n"
    whole = find_program(reply, {name})
    if whole and re.search(rf"^(?:def +{name}\b|{name} *=)", whole, re.MULTILINE):
        return with_lead(whole, stub)
    for text in filter(str.strip, [reply, *fenced_blocks(reply, ("python", "py"))]):
        # Servers strip a reply, which takes the indent from its first line only.
        for body in (textwrap.indent(textwrap.dedent(text), "    "), "    " + text.lstrip()):
            if "return" in body and _parses(stub + body):
                return stub + body
    return reply


def _parses(source: str) -> bool:
    try:
        parse(source)
    except SyntaxError:
        return False
    return True
