"""From files of logs to a run."""

import asyncio
import contextlib
import logging
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from manyturn.context.resources import Resources
from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.runs import database
from manyturn.runs.logs.conversation import content_id, question_id
from manyturn.runs.logs.matching import Matcher
from manyturn.runs.logs.reading import Logs, open_logs
from manyturn.runs.logs.scoring import Attempt, attempt, score_all
from manyturn.runs.logs.writing import ADDED, CONTINUED, PRESENT, open_writer
from manyturn.runs.progress import Progress
from manyturn.runs.redaction import Redactor
from manyturn.runs.taskset import TaskSet

log = logging.getLogger("manyturn")

MAX_NOTICES = 20
MAX_LISTED = 10_000

_NOTE_EVERY_S = 10


@dataclass(slots=True)
class Imported:
    """What became of each record."""

    formats: Counter[str] = field(default_factory=Counter)
    written: Counter[str] = field(default_factory=Counter)
    left: Counter[str] = field(default_factory=Counter)
    left_out: list[str] = field(default_factory=list)
    errors: int = 0

    def leave_out(self, kind: str, reason: str) -> None:
        self.left[kind] += 1
        if len(self.left_out) < MAX_LISTED:
            self.left_out.append(reason)
        if self.left.total() <= MAX_NOTICES:
            log.warning(f"{kind.capitalize()}: {reason}")
        elif self.left.total() == MAX_NOTICES + 1:
            log.warning("More are left out. With --json they are listed.")

    def to_dict(self) -> dict[str, Json]:
        return {
            "conversations": self.formats.total(),
            **{kind: self.written[kind] for kind in (ADDED, CONTINUED, PRESENT)},
            **{kind: self.left[kind] for kind in ("skipped", "unmatched")},
            "errors": self.errors,
            "formats": dict(self.formats),
            "left_out": self.left_out,
        }


def import_logs(
    paths: Sequence[Path],
    out: Path,
    *,
    format: str | None = None,
    tasks: TaskSet | None = None,
    skip_bad: bool = False,
    redactor: Redactor | None = None,
    user_channel: int = 1,
    assistants: Sequence[str] = (),
) -> Imported:
    """Read and check every file, and only then write. Calling it again adds what is missing.

    Only scoring runs in an event loop, which would put off a Ctrl-C until it next waits.
    """
    with contextlib.suppress(database.NoRunError), database.reading(out):
        pass  # A file that is no run is refused before the logs are read.
    result, noted = Imported(), time.monotonic()

    def on_bad(fault: str) -> None:
        if not skip_bad:
            raise InputError(f"{fault} Nothing was imported; --skip-bad imports the rest.")
        result.leave_out("skipped", fault)

    def on_read(count: int) -> None:
        nonlocal noted
        if time.monotonic() - noted > _NOTE_EVERY_S:
            noted = time.monotonic()
            print(f"{count:,} conversations read", file=sys.stderr)

    with open_logs(
        paths,
        format=format,
        on_bad=on_bad,
        on_read=on_read,
        bare_replies=bool(tasks),
        user_channel=user_channel,
        assistants=assistants,
    ) as logs:
        result.formats = logs.formats
        if tasks:
            asyncio.run(_score(_matched(logs, tasks, redactor, result), tasks, out, result))
        else:
            _copy(logs, redactor, out, result)
    return result


def _copy(logs: Logs, redactor: Redactor | None, out: Path, result: Imported) -> None:
    progress, total = Progress(), logs.formats.total()

    def counted(placed: Iterator[tuple[str, Episode]]) -> Iterator[Episode]:
        for _, episode in placed:
            yield _redacted(episode, redactor)
            progress.add_episode(0, 0, failed=False)
            progress.add_turn()

    with open_writer(out, "import") as writer, progress.showing(total, 0, total):
        for placed in logs.by_file():
            writer.start_file()
            writer.add_all(counted(placed))
        result.written = writer.counts


def _matched(
    logs: Logs, tasks: TaskSet, redactor: Redactor | None, result: Imported
) -> list[list[Attempt]]:
    matcher, files = Matcher(tasks.by_version.values()), []
    for placed in logs.by_file():
        attempts = []
        for place, episode in placed:
            try:
                attempts.append(
                    attempt(_redacted(episode, redactor), matcher.task_of(episode), tasks)
                )
            except InputError as error:
                result.leave_out("unmatched", f"{place}: {str(error).rstrip('.')}.")
        files += [attempts] if attempts else []
    if not files:
        raise InputError(
            f"None of the {logs.formats.total():,} conversations fits a task of {tasks.source}. "
            "Give the tasks that these replies answer."
        )
    return files


async def _score(files: list[list[Attempt]], tasks: TaskSet, out: Path, result: Imported) -> None:
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((resources := Resources()).close)
        writer = stack.enter_context(open_writer(out, tasks.source))
        numbers = writer.store.add_tasks(tasks.by_version, tasks.source, tasks.source_ids)
        ids = (task.id for task in tasks.by_version.values())
        writer.task_numbers = dict(zip(ids, numbers, strict=True))
        for attempts in files:
            writer.start_file()
            result.errors += await score_all(attempts, tasks, writer, resources, Progress())
        result.written = writer.counts


def _redacted(episode: Episode, redactor: Redactor | None) -> Episode:
    """An id may be a phone number, or a hash from which a short secret could be worked out."""
    if redactor is None:
        return episode
    clean = redactor.episode(episode)
    old, task = episode.task, clean.task
    assert old is not None and task is not None
    own = content_id(clean.messages, task.meta)
    if old.id == content_id(episode.messages, old.meta):
        return replace(clean, task=replace(task, id=own))
    if old.id == question_id(episode.messages):
        return replace(clean, task=replace(task, id=question_id(clean.messages)))
    if task.id != old.id:
        return replace(clean, task=replace(task, id=f"{task.id}-{own}"))
    return clean
