"""The sharded instructions of "LLMs Get Lost In Multi-Turn Conversation" (Laban et al., 2025)."""

import json
import logging
from collections import Counter
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.tasks.formats import read_records

log = logging.getLogger("manyturn")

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


class _Shard(Struct):
    shard_id: int
    shard: str


class _Kind(Struct):
    task: str
    source: str = "humaneval"

    @property
    def name(self) -> str:
        """Code from LiveCodeBench has another shape, and counts as a kind of its own."""
        other = self.task == "code" and self.source != "humaneval"
        return f"{self.source} code" if other else self.task


class _Math(Struct):
    task_id: str
    question: str
    answer: str
    shards: list[_Shard]

    def task(self) -> Task:
        answer = self.answer.rpartition("####")[2].strip().replace(",", "")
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
        prompt = f"Complete this function:\n```python\n{self.prompt.strip()}\n```"
        # The shards seldom name the function.
        scorer = "code:any_name=true"
        return Task(
            self.task_id, prompt, _texts(self.shards), "\n".join(lines), scorer, _CODE_SYSTEM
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
    *, path: str, kind: Literal["math", "code", "actions"] = "math"
) -> list[Task]:
    """The published sharded instructions, from their makers' JSON file at path=FILE."""
    tasks = []
    other_kinds: Counter[str] = Counter()
    for located in read_records(Path(path).expanduser()):
        try:
            record_kind = msgspec.convert(located.record, _Kind).name
            if record_kind == kind:
                tasks.append(msgspec.convert(located.record, _RECORDS[kind], strict=False).task())
            else:
                other_kinds[record_kind] += 1
        except (msgspec.DecodeError, ValueError) as error:
            raise InputError(
                f"{path}, line {located.line}: not a Lost in Conversation record ({error}). "
                "Use data/sharded_instructions_600.json from microsoft/lost_in_conversation."
            ) from error
    if other_kinds:
        counts = ", ".join(f"{count} {name}" for name, count in other_kinds.most_common())
        log.warning(f"Using the {len(tasks)} {kind} records of {path}; skipping {counts}.")
    return tasks


def _texts(shards: list[_Shard]) -> tuple[str, ...]:
    return tuple(each.shard for each in sorted(shards, key=lambda shard: shard.shard_id))
