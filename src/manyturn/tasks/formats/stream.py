"""Records from files of any size, a piece at a time: JSON, CSV or Parquet, maybe compressed."""

import contextlib
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from manyturn.core.errors import InputError, describe
from manyturn.tasks.formats import cues
from manyturn.tasks.formats.json_stream import json_items
from manyturn.tasks.formats.parquet import parquet_items
from manyturn.tasks.formats.table_stream import table_items
from manyturn.tasks.formats.text import DAMAGED, encoding_of, refuse_other_kinds
from manyturn.tasks.formats.values import FormatError, Hints, Item

_HEAD_BYTES = 2**20
_GZIP, _ZIP, _PARQUET = b"\x1f\x8b", b"PK", b"PAR1\x15"
_DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".gz", *cues.SUFFIXES)
_JSON_START = re.compile(r"([\s\ufeff\x1e]+|```\w*|(//|#).*)*+(\[\s*([\[{\]]|\Z)|\{)")
_JSON_LINE = re.compile(r'^\{\s*"', re.MULTILINE)
_BROKEN_ARCHIVE = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile)


def stream_files(
    path: Path, hints: Hints, wanted: re.Pattern[str]
) -> Iterator[tuple[str, Iterator[Item]]]:
    """The name and items of a file, or of each file in a zip archive.

    If any names in an archive match `wanted`, only those files are read.
    """
    with _named(str(path)), path.open("rb") as file:
        if not (file.peek(2).startswith(_ZIP) and zipfile.is_zipfile(path)):
            yield str(path), _items(str(path), file, hints)
            return
        with zipfile.ZipFile(file) as archive:
            for member in _members(archive, wanted):
                with archive.open(member) as inner:
                    yield f"{path}/{member}", _items(f"{path}/{member}", inner, hints)


def _members(archive: zipfile.ZipFile, wanted: re.Pattern[str]) -> list[str]:
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise FormatError("This is a spreadsheet or another Office file. Save the sheet as CSV.")
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise FormatError("This archive has a password. Unzip it first.")
    names = {
        member: name
        for member in sorted(archive.namelist())
        if (name := PurePosixPath(member).name.lower()).endswith(_DATA_SUFFIXES)
        and not name.startswith(".")
    }
    if not names:
        raise FormatError("This archive holds no JSON, CSV or Parquet file. Give one that does.")
    return [member for member, name in names.items() if wanted.fullmatch(name)] or list(names)


def _items(name: str, file: IO[bytes], hints: Hints) -> Iterator[Item]:
    with _named(name):
        source = _Source(file)
        if source.head.startswith(_GZIP):
            source = _Source(gzip.GzipFile(fileobj=io.BufferedReader(source)))
        if source.head.startswith(_PARQUET):
            if source.file is not file or not file.seekable():
                raise FormatError("Parquet cannot be read through gzip or a pipe. Give the file.")
            yield from parquet_items(file)
            return
        if source.head.startswith(b"PK\x03\x04"):
            raise FormatError("This zip archive is cut short, or inside another. Give its files.")
        refuse_other_kinds(source.head)
        encoding = encoding_of(source.head)
        start = source.head.decode(encoding, "replace").lstrip("\ufeff")
        text = io.TextIOWrapper(io.BufferedReader(source), encoding, "surrogateescape")
        if cues.has_cues(start):
            yield from cues.cue_items(text, name)
        elif _is_json(start, name):
            yield from json_items(text)
        elif "\0" in start and not name.lower().endswith((".csv", ".tsv")):
            raise FormatError("This is not text. Give a JSON, JSON Lines, CSV or Parquet file.")
        elif start.strip():
            yield from table_items(text, start, hints)
        if source.fault:
            yield Item(None, 0, fault=source.fault)


def _is_json(start: str, name: str) -> bool:
    """A log that was cut at a size begins in the middle of a record."""
    by_name = name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson", ".log"))
    return bool(_JSON_START.match(start) or (by_name and _JSON_LINE.search(start)))


class _Source(io.RawIOBase):
    """Bytes whose start can be looked at. Where unpacking fails they end, with a `fault`."""

    def __init__(self, file: Any) -> None:
        self.file, self.fault = file, ""
        head = bytearray()
        while len(head) < _HEAD_BYTES and (piece := self._next(_HEAD_BYTES)):
            head += piece
        self.head = bytes(head)
        self._unread = io.BytesIO(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._unread.read(len(buffer)) or self._next(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def _next(self, size: int) -> bytes:
        try:
            return b"" if self.fault else bytes(self.file.read1(size))
        except _BROKEN_ARCHIVE as error:
            self.fault = f"The file is cut short or damaged ({error}). Fetch it again."
            return b""


@contextlib.contextmanager
def _named(name: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise error.in_file(name) from error
    except UnicodeError as error:
        raise InputError(f"{name}: {DAMAGED}") from error
    except FileNotFoundError as error:
        raise InputError(f"{name}: There is no such file. Check the path.") from error
    except IsADirectoryError as error:
        raise InputError(f"{name}: This is a folder. Name the files in it.") from error
    except (OSError, NotImplementedError, *_BROKEN_ARCHIVE) as error:
        raise InputError(
            f"{name}: It cannot be read ({describe(error)}). Check the file and its permissions."
        ) from error
