"""The sharded instructions of "LLMs Get Lost In Multi-Turn Conversation" (Laban et al., 2025)."""

import builtins
import contextlib
import json
from functools import cache
from importlib import import_module
from typing import Literal

import msgspec
from msgspec import Struct

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.scorers.running.code import code
from manyturn.scorers.running.programs import find_program, names_used, parse, with_lead
from manyturn.scorers.running.trial import RunningScorer, Trial
from manyturn.suites.gsm8k import final_number
from manyturn.suites.humaneval import request_for
from manyturn.suites.reading import as_shape, note_skipped, read_mixed
from manyturn.suites.sources import Source, find_file, locate

SOURCE = Source(
    "microsoft/lost_in_conversation",
    "c865793fe34a929d316119b0451d01bd9183bcfd",
    "data/sharded_instructions_600.json",
)

_MATH_SYSTEM = "Solve the user's math problem step by step, and end with the final number."
_CODE_SYSTEM = "Write the Python function that the user asks for, whole, in a ```python block."
_ACTIONS_SYSTEM = (
    "Answer with all the function calls that the user's request needs, as one list: "
    "[name(parameter=value), name(parameter=value)]. The functions are:\n"
)

# The cases are JSON, which has no tuples.
_CODE_TESTS = """\
from solution import {name}

def _listed(value):
    return [_listed(each) for each in value] if isinstance(value, (list, tuple)) else value
"""


# The original's harness imports all of these. Of two with one name, the later has it.
_MODULES = (
    "string", "re", "datetime", "collections", "heapq", "bisect", "copy", "math", "random",
    "statistics", "itertools", "functools", "operator", "io", "sys", "json", "typing",
)  # fmt: skip


class _Shard(Struct):
    shard_id: int
    shard: str


class _Kind(Struct):
    task: str
    source: Json = "humaneval"

    @property
    def name(self) -> str:
        """Code from LiveCodeBench has another shape, and counts as a kind of its own."""
        task, source = (str(each).strip().lower() for each in (self.task, self.source))
        return f"{source} code" if task == "code" and source != "humaneval" else task


class _Math(Struct):
    task_id: str
    question: str
    answer: str
    shards: list[_Shard]

    def task(self) -> Task:
        answer = final_number(self.answer)
        return Task(
            self.task_id, self.question, _texts(self.shards), answer, "number", _MATH_SYSTEM
        )


class _Case(Struct):
    input: str
    output: str


class _Function(Struct):
    func_name: str


class _Code(Struct):
    task_id: str
    prompt: str
    public_test_cases: str
    metadata: _Function
    shards: list[_Shard]

    def task(self) -> Task:
        name = self.metadata.func_name
        lines = [_CODE_TESTS.format(name=name)]
        for case in msgspec.json.decode(self.public_test_cases, type=list[_Case]):
            arguments = ", ".join(repr(json.loads(line)) for line in case.input.split("\n") if line)
            lines.append(f"assert _listed({name}({arguments})) == {json.loads(case.output)!r}")
        return Task(
            self.task_id,
            request_for(self.prompt),
            _texts(self.shards),
            "\n".join(lines),
            "suite:lost-in-conversation",
            _CODE_SYSTEM,
            meta={"entry_point": name},
        )


class _Said(Struct):
    content: str


class _Actions(Struct):
    task_id: str
    function: list[Json]
    fully_specified_question: list[list[_Said]]
    reference_answer: list[Json]
    shards: list[_Shard]

    def task(self) -> Task:
        prompt = "\n".join(each.content for turn in self.fully_specified_question for each in turn)
        system = _ACTIONS_SYSTEM + json.dumps(self.function, ensure_ascii=False)
        shards = _texts(self.shards)
        return Task(self.task_id, prompt, shards, self.reference_answer, "written-calls", system)


_RECORDS: dict[str, type[_Math | _Code | _Actions]] = {
    "math": _Math,
    "code": _Code,
    "actions": _Actions,
}


def lost_in_conversation(
    *, path: str | None = None, kind: Literal["math", "code", "actions"] = "math"
) -> list[Task]:
    """Math, code and function calls, each whole and in its published shards."""
    file = find_file(locate(SOURCE, path), *SOURCE.files, "sharded_instructions.json")

    def read(record: dict[str, Json]) -> Task | str:
        found = as_shape(record, _Kind).name
        return as_shape(record, _RECORDS[kind]).task() if found == kind else found

    found = read_mixed(file, [_Kind], read, "Lost in Conversation")
    tasks = [each for each in found if isinstance(each, Task)]
    if not tasks:
        kinds = ", ".join(sorted(set(map(str, found))))
        raise InputError(f"{file} has no {kind} records, only {kinds}. Choose another kind=.")
    note_skipped(file, f"the {len(tasks)} {kind} records", (e for e in found if isinstance(e, str)))
    return tasks


def _texts(shards: list[_Shard]) -> tuple[str, ...]:
    return tuple(each.shard for each in sorted(shards, key=lambda shard: shard.shard_id))


class Grader(RunningScorer):
    """The scorer `code` under any name, as the shards seldom give one, and with imports added."""

    language = "python"

    def __init__(self) -> None:
        self._code = code(any_name=True)

    def check(self, task: Task) -> None:
        if "entry_point" not in task.meta:
            raise InputError("It is not a code task of lost-in-conversation. Use the scorer code.")
        self._code.check(task)

    async def run(self, task: Task, reply: str) -> Trial:
        program = find_program(reply, {task.meta["entry_point"]})
        return await self._code.run(task, _with_imports(program) if program else reply)


def _with_imports(program: str) -> str:
    """What the program itself imports or defines comes later, and so stands."""
    used: set[str] = set()
    with contextlib.suppress(SyntaxError):
        used = names_used(parse(program))
    lines = "".join(_imports()[name] for name in sorted(used & _imports().keys()))
    return with_lead(program, lines) if lines else program


@cache
def _imports() -> dict[str, str]:
    """The line that brings in each name which the original's harness gives to a program."""
    lines = {
        name: f"from {module.__name__} import {name}\n"
        for module in map(import_module, _MODULES)
        for name in getattr(module, "__all__", dir(module))
        if not name.startswith("_") and not hasattr(builtins, name)
    }
    return lines | {name: f"import {name}\n" for name in _MODULES}
