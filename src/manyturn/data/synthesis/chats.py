"""Self-chat from topics and personas."""

from collections.abc import Sequence
from math import lcm
from pathlib import Path

from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.tasks import Task
from manyturn.data.synthesis.talking import HINTS, Talk
from manyturn.tasks.fields import as_text
from manyturn.tasks.formats import Hints, read_records
from manyturn.tasks.formats.text import read_text
from manyturn.tasks.formats.values import FormatError, at_line

MAX_ENTRIES = 1_000_000
MAX_ENTRY_CHARS = 4000
PERSONAS = ("", "terse", "vague", "impatient", "rambling")

_RECORD_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".yaml", ".yml")


def _request(task: Task, so_far: str) -> str:
    topic = f"The topic: {task.prompt}\n\n"
    if not so_far:
        return f"{topic}Write the person's first message: a specific question on this topic."
    return (
        f"{topic}The conversation so far:\n{so_far}\n\nWrite the person's next message: a "
        "follow-up question or request that builds on the assistant's last reply."
    )


CHAT = Talk("self-chat", _request, HINTS)


def chat_tasks(
    topics: Sequence[str], personas: Sequence[str], count: int, system: str | None
) -> list[Task]:
    """Topics and personas take turns, so that any first part is varied and no pair recurs."""
    tasks, cycle = [], lcm(len(topics), len(personas))
    for index in range(min(count, len(topics) * len(personas))):
        topic = topics[index % len(topics)]
        persona = personas[(index + index // cycle) % len(personas)]
        task_id, cluster = f"chat-{digest(topic, persona)[:12]}", digest(topic)[:12]
        meta = {"persona": persona}
        tasks.append(Task(task_id, topic, (topic,), system=system, cluster=cluster, meta=meta))
    return tasks


def read_entries(path: Path, name: str) -> list[str]:
    """The different lines of a text file, or the field `name` of each record of a file."""
    try:
        is_text = path.suffix.lower() not in _RECORD_SUFFIXES
        rows = list(enumerate(read_text(path).split("\n"), 1)) if is_text else _values(path, name)
    except FormatError as error:
        raise error.in_file(path) from error
    for line, text in rows:
        if len(text) > MAX_ENTRY_CHARS:
            raise InputError(
                f"{path}, line {line}: The limit is {MAX_ENTRY_CHARS:,} characters. Shorten it."
            )
    entries = list(dict.fromkeys(filter(None, (" ".join(text.split()) for _, text in rows))))
    if not 1 <= len(entries) <= MAX_ENTRIES:
        raise InputError(f"{path} has {len(entries):,} {name}s. Give from 1 to {MAX_ENTRIES:,}.")
    return entries


def _values(path: Path, name: str) -> list[tuple[int, str]]:
    def is_name(key: str) -> bool:
        return str(key).strip().lower() in (name, f"{name}s")

    rows = []
    for row in read_records(path, Hints(known=is_name, as_written=True)):
        if (key := next(filter(is_name, row.record), None)) is None:
            raise InputError(
                f"{path}, line {row.line}: There is no field or column {name!r}. "
                f"Add one, or give a .txt file with one {name} a line."
            )
        values = row.record[key] if isinstance(row.record[key], list) else [row.record[key]]
        with at_line(path, row.line):
            rows += [(row.line, as_text(value, name) or "") for value in values]
    return rows
