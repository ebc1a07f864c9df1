"""From a file's bytes to its text, whatever saved it and whatever the locale."""

import codecs
import re
from pathlib import Path

from manyturn.tasks.formats.values import FormatError

MAX_FILE_BYTES = 512 * 2**20

DAMAGED = (
    "The text is damaged, or is not in UTF-8, UTF-16 or Windows-1252. "
    'Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").'
)

_FENCE = re.compile(r"\s*```\w* *\n")
_NOT_TEXT = {
    b"PK\x03\x04": "This is a spreadsheet or a zip archive. Save the sheet as CSV, or unzip it.",
    b"\xd0\xcf\x11\xe0": "This is an Office file. Save the sheet as CSV.",
    b"PAR1\x15": "This is a Parquet file. Convert it to JSON Lines, as with "
    "pandas.read_parquet(FILE).to_json('out.jsonl', orient='records', lines=True).",
    b"\x1f\x8b": "This file is compressed. Unpack it with gunzip.",
    b"SQLite format 3\0": "This is a database, perhaps a run. Give a JSON, CSV or YAML file.",
    b"%PDF-": "This is a PDF. Give a JSON, CSV or YAML file.",
    b"{\\rtf": "This is rich text. Save it as plain text.",
    b"version https://git-lfs": "This is a Git LFS pointer. Fetch the file with: git lfs pull",
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def read_text(path: Path) -> str:
    """A file's text, with `\\n` for every line ending and no byte-order mark."""
    data = _read_bytes(path)
    refuse_other_kinds(data)
    text = _decode(data).replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined end to end have a mark at the start of each part.
    text = text.lstrip("\ufeff").replace("\n\ufeff", "\n").rstrip("\x1a")
    if "\0" in text:
        raise FormatError(
            "Here is a NUL byte, which text does not have. Remove it, or give a JSON Lines, JSON, "
            "CSV, TSV or YAML file.",
            text.count("\n", 0, text.index("\0")) + 1,
        )
    text = _without_fence(text)
    if not text or text.isspace():
        raise FormatError("The file is empty. Add a record to it.")
    return text


def refuse_other_kinds(head: bytes) -> None:
    """Raise `FormatError` if a file that begins so is known not to be text."""
    for start, message in _NOT_TEXT.items():
        if head.startswith(start):
            raise FormatError(message)


def encoding_of(head: bytes) -> str:
    """The encoding of a text that begins so, and may go on."""
    if declared := _declared(head):
        return declared
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252" if _is_windows_1252(head) else "utf-8"
    return "utf-8"


def _without_fence(text: str) -> str:
    """Text copied from a chat may keep its code fence. Lines keep their numbers."""
    opening = _FENCE.match(text)
    if opening and (body := text.rstrip()).endswith("\n```"):
        return "\n" * opening[0].count("\n") + body[opening.end() : -len("```")]
    return text


def _read_bytes(path: Path) -> bytes:
    try:
        if path.is_dir():
            raise FormatError("This is a folder. Name a file in it.")
        if path.stat().st_size <= MAX_FILE_BYTES:
            data = bytearray()
            with path.open("rb") as file:  # in pieces, as a pipe has no size
                while len(data) <= MAX_FILE_BYTES and (piece := file.read(2**20)):
                    data += piece
            if len(data) <= MAX_FILE_BYTES:
                return bytes(data)
    except FileNotFoundError as error:
        raise FormatError("There is no such file. Check the path.") from error
    except OSError as error:
        raise FormatError(f"{error.strerror}. Check the path and its permissions.") from error
    raise FormatError(f"A file may have {MAX_FILE_BYTES // 2**20} MiB, and this is more. Split it.")


def _declared(data: bytes) -> str | None:
    declared = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if not declared and re.match(rb"([\t-~]\0){2}|(\0[\t-~]){2}", data):
        declared = "utf-16-le" if data[0] else "utf-16-be"
    return declared


def _decode(data: bytes) -> str:
    declared = _declared(data)
    try:
        return data.decode(declared or "utf-8")
    except UnicodeDecodeError as error:
        if not declared and (b"\0" in data or _is_windows_1252(data)):
            return data.decode("cp1252", "replace")
        line = data.count(b"\n", 0, error.start) + 1
        raise FormatError(DAMAGED, line) from error


def _is_windows_1252(data: bytes) -> bool:
    """Nearly any bytes decode as Windows-1252, so look for signs of something else."""
    as_utf8 = data.decode("utf-8", "replace")
    invalid = as_utf8.count("\ufffd")
    valid = len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) - invalid
    # Cyrillic, Greek and East Asian code pages give long runs of high bytes; accents do not.
    foreign = re.search(rb"[\x81\x8d\x8f\x90\x9d]|[\xa1-\xff]{5}|[\x80-\xff]{8}", data)
    return valid < invalid and not foreign
