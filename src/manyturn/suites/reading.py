"""A benchmark's file as typed records, with any fault named by its line."""

import gzip
import logging
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.core.text import printable
from manyturn.tasks.formats import Hints, Located, read_records
from manyturn.tasks.formats.json_records import json_records
from manyturn.tasks.formats.text import MAX_FILE_BYTES
from manyturn.tasks.formats.values import FormatError

log = logging.getLogger("manyturn")

Record = TypeVar("Record", bound=Struct)
Made = TypeVar("Made")

BLANK = "…"
"""Stands for an empty message of a written conversation, which servers would refuse."""


def read_suite(
    file: Path, shape: type[Record], make: Callable[[Record], Made], wanted: str
) -> list[Made]:
    """What `make` gives for each record. It raises `ValueError` for one that it cannot use."""
    return read_mixed(file, [shape], lambda record: make(as_shape(record, shape)), wanted)


def read_mixed(
    file: Path, shapes: Iterable[type[Struct]], make: Callable[[dict[str, Json]], Made], wanted: str
) -> list[Made]:
    """As `read_suite`, where `make` finds out which of several shapes a record has."""
    names = {name for shape in shapes for name in shape.__struct_encode_fields__}
    made = []
    for located in _records(file, Hints(known=lambda name: _folded(name) in names)):
        try:
            made.append(make(located.record))
        except InputError as error:
            raise InputError(f"{file}, line {located.line}: {error}") from error
        except (msgspec.DecodeError, ValueError) as error:
            raise InputError(
                f"{file}, line {located.line}: This is not a record of {wanted} "
                f"({printable(str(error))[:200]}). Correct it, or give path= the original file."
            ) from error
    if not made:
        raise InputError(f"{file} has no records. Give path= the original file of {wanted}.")
    return made


def as_shape(record: dict[str, Json], shape: type[Record]) -> Record:
    """Its own keys may be in any letter case, and null is the same as absent."""
    given = {_folded(key): value for key, value in record.items() if value is not None}
    return msgspec.convert(given, shape, strict=False)


def note_skipped(file: Path, used: str, skipped: Iterable[str]) -> None:
    """Say how many of each sort of record were left out, if any were."""
    if counts := ", ".join(f"{count} {name}" for name, count in Counter(skipped).most_common()):
        log.warning(printable(f"Using {used} of {file}; skipping {counts}."))


def _folded(key: str) -> str:
    return key.strip().lower()


def _records(file: Path, hints: Hints) -> Iterator[Located]:
    if file.suffix.lower() != ".gz":
        yield from read_records(file, hints)
        return
    try:
        with gzip.open(file, "rt", encoding="utf-8-sig") as unpacked:
            text = unpacked.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise InputError(
                f"{file} unpacks to more than {MAX_FILE_BYTES // 2**20} MiB. Split it."
            )
        yield from json_records(text, hints)
    except FormatError as error:
        raise error.in_file(file) from error
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"{file} cannot be unpacked ({error}). Fetch it again.") from error
