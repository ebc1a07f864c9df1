"""The sharded instructions of "LLMs Get Lost In Multi-Turn Conversation" (Laban et al., 2025)."""

import logging
from collections import Counter
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from manyturn.core.errors import InputError
from manyturn.core.tasks import Task
from manyturn.tasks.formats import read_records

log = logging.getLogger("manyturn")

_MATH_SYSTEM = "Solve the user's math problem step by step, and end with the final number."


class _Shard(Struct):
    shard_id: int
    shard: str


class _MathRecord(Struct):
    task_id: str
    question: str
    answer: str
    shards: list[_Shard]


def lost_in_conversation(*, path: str, kind: Literal["math"] = "math") -> list[Task]:
    """The published sharded instructions, from their makers' JSON file at path=FILE."""
    tasks = []
    other_kinds: Counter[str] = Counter()
    for located in read_records(Path(path).expanduser()):
        try:
            record_kind = msgspec.convert(located.record, _Kind).task
            if record_kind == kind:
                tasks.append(_math_task(msgspec.convert(located.record, _MathRecord, strict=False)))
            else:
                other_kinds[record_kind] += 1
        except msgspec.ValidationError as error:
            raise InputError(
                f"{path}, line {located.line}: not a Lost in Conversation record ({error}). "
                "Use data/sharded_instructions_600.json from microsoft/lost_in_conversation."
            ) from error
    if other_kinds:
        counts = ", ".join(f"{count} {name}" for name, count in other_kinds.most_common())
        log.warning(f"Using the {len(tasks)} {kind} records of {path}; skipping {counts}.")
    return tasks


class _Kind(Struct):
    task: str


def _math_task(record: _MathRecord) -> Task:
    shards = sorted(record.shards, key=lambda shard: shard.shard_id)
    return Task(
        record.task_id,
        prompt=record.question,
        shards=tuple(shard.shard for shard in shards),
        answer=record.answer.rpartition("####")[2].strip().replace(",", ""),
        scorer="number",
        system=_MATH_SYSTEM,
    )
