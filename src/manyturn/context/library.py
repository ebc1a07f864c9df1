"""Lessons from earlier failures: their file, and the strategy that reads it."""

import codecs
import json
from pathlib import Path

import msgspec
from msgspec import Struct

from manyturn.context.chat import by_user, flat, note
from manyturn.context.reading import words_of
from manyturn.context.resources import Resources
from manyturn.context.search import nearest, nearness
from manyturn.context.strategy import Job, Positive, Strategy
from manyturn.core.calls import Reply
from manyturn.core.errors import InputError, newer_format
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Model
from manyturn.core.whole_file import write_whole

FORMAT_VERSION = 1
MAX_FILE_BYTES = 20 * 2**20


class Library(Struct, frozen=True, forbid_unknown_fields=True):
    """What a file of lessons holds."""

    lessons: tuple[str, ...]
    version: int = FORMAT_VERSION
    read: dict[str, str] = {}
    """The failures that were learned from: a hash of each, and the id of its task."""


class _Versioned(Struct):
    version: int = FORMAT_VERSION


def lessons(
    inner: Model, resources: Resources, *, path: str, top: Positive = 3, embed: str | None = None
) -> Model:
    """Open with the most relevant lessons of a file that `manyturn data lessons` wrote."""
    library = read_library(Path(path).expanduser())
    resources.versions.append(digest(library.lessons))
    resources.seen_tasks.update(library.read.values())
    embedder = resources.embedder(embed)

    async def act(job: Job) -> Reply:
        if not library.lessons:
            return await job.send(job.messages)
        before = [*flat(job.chat.past), *job.chat.request]
        # Chosen by the first request alone, so that they stay the same at every turn.
        first = by_user(before)[0]
        scores = await nearness(job, embedder, words_of([first]), library.lessons)
        lines = "".join(f"\n- {library.lessons[index]}" for index in nearest(scores, top))
        before.insert(before.index(first), note(f"Advice from earlier conversations:{lines}"))
        return await job.send(job.chat.rebuilt(before))

    return Strategy(inner, act)


def read_library(path: Path) -> Library:
    """Read a file of lessons, which a person may have edited."""
    remedy = 'Make one with `manyturn data lessons`, or write {"lessons": ["..."]}.'
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {remedy}") from error
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB. {remedy}")
    try:
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        parsed = json.loads(data.decode("utf-16" if wide else "utf-8-sig"))
        if (version := msgspec.convert(parsed, _Versioned, strict=False).version) > FORMAT_VERSION:
            raise newer_format(path, version, FORMAT_VERSION)
        digest(parsed)  # Refuses half a surrogate pair, which JSON can spell.
        return msgspec.convert(parsed, Library, strict=False)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}. {remedy}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a file of lessons ({error}). {remedy}") from error


def write_library(path: Path, library: Library) -> None:
    """Write the file whole or not at all."""
    write_whole(path, [msgspec.json.format(msgspec.json.encode(library)).decode(), "\n"])
