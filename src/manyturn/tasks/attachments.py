"""The images and recordings that a task names, read into the parts that carry them."""

import os
import re
import stat
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from manyturn.core.errors import InputError
from manyturn.core.media import Kind, Part, audio_part, check_size, data_of, image_part, kind_of
from manyturn.core.messages import TRANSCRIPT, Json
from manyturn.core.pixels import is_image, part_of
from manyturn.tasks.fields import as_list, as_text
from manyturn.tasks.formats.values import excerpt
from manyturn.tasks.names import Layout

KINDS: tuple[Kind, ...] = ("image", "audio")
MAX_TOTAL_BYTES = 2**30
"""Of the distinct files that one task file attaches."""
MAX_PER_TASK = 1000

_TRANSCRIPT_COLUMN = re.compile(rf"\s*{TRANSCRIPT}[\W_]*([0-9]*)\s*", re.IGNORECASE)
_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)


class Attacher:
    """Reads each file once. Paths start from `folder`, and stay inside it unless `anywhere`."""

    def __init__(self, folder: Path = Path(), *, anywhere: bool = True) -> None:
        self._folder, self._anywhere = folder, anywhere
        self._files: dict[tuple[Path, Kind], Part] = {}
        self._total_bytes = 0

    def named(self, given: Mapping[str, Json]) -> tuple[Part, ...]:
        """What the fields `image` and `audio` name: one file each, or a list."""
        return tuple(
            self._part(each, kind) for kind in KINDS for each in _several(given.get(kind), kind)
        )

    def written(self, value: Json) -> tuple[Part, ...]:
        """Parts that hold their data, as tasks are written out."""
        is_name = isinstance(value, str) and value
        parts: list[Json] = [value] if is_name else as_list(value, "attachments")
        for part in parts:
            if not (isinstance(part, dict) and part.get("type") in ("image_url", "input_audio")):
                raise InputError(
                    f"attachments holds {excerpt(part)}, which is no image_url or input_audio "
                    "part. Name files under 'image' or 'audio', or rename the field."
                )
            data_of(part)
        return tuple(parts)

    def _part(self, value: Json, kind: Kind) -> Part:
        make = image_part if kind == "image" else audio_part
        if isinstance(value, dict) and kind_of(value) == kind:
            return self.written([value])[0]
        if kind == "audio" and isinstance(value, dict):
            words = as_text(value.get(TRANSCRIPT), TRANSCRIPT)
            if value.keys() != {"path", TRANSCRIPT} or not words or isinstance(value["path"], dict):
                raise InputError(
                    f"The audio is {excerpt(value)}. Give a path, or its `path` and `transcript`."
                )
            return self._part(value["path"], kind) | {TRANSCRIPT: words}
        if isinstance(value, bytes):
            return make(value)
        if kind == "image" and is_image(value):
            return part_of(value)
        text = os.fspath(value) if isinstance(value, os.PathLike) else as_text(value, kind) or ""
        if text[:5].lower() == "data:":
            encoded = {"url": text} if kind == "image" else {"data": text.partition(",")[2]}
            name = "image_url" if kind == "image" else "input_audio"
            return make(data_of({"type": name, name: encoded}))
        if _ADDRESS.match(text):
            raise InputError(
                f"The {kind} {excerpt(text)} is an address, and none is fetched. Download it, and "
                "give its path."
            )
        try:
            path = self._resolved(text, kind)
            if (path, kind) not in self._files:
                self._files[path, kind] = make(self._read(path, kind))
        except InputError as error:
            raise InputError(f"{excerpt(text)}: {error}") from error
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"Cannot read the {kind} {excerpt(text)}: "
                f"{getattr(error, 'strerror', None) or error}. Give its path from "
                f"{self._folder.resolve()}. If it is no file to attach, move the field into meta."
            ) from error
        return self._files[path, kind]

    def _resolved(self, text: str, kind: Kind) -> Path:
        folder = self._folder.resolve()
        # Windows writes backslashes, and macOS may keep an accent apart from its letter.
        slashed = text.replace("\\", "/")
        names = text, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))
        path = (
            folder / next((each for each in names if (folder / each).exists()), slashed)
        ).resolve()
        if not (self._anywhere or path.is_relative_to(folder)):
            raise InputError(
                f"The {kind} lies outside the task file's folder, or links out of it. Copy it in "
                "or, if you trust the file, pass --trust (in Python, trust=True)."
            )
        return path

    def _read(self, path: Path, kind: Kind) -> bytes:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"This is not a plain file. Name the {kind} itself.")
        check_size(status.st_size, kind)
        self._total_bytes += status.st_size
        if self._total_bytes > MAX_TOTAL_BYTES:
            raise InputError(
                f"The attached files pass {MAX_TOTAL_BYTES // 2**20:,} MiB in all. "
                "Split the tasks up, or make the files smaller."
            )
        return path.read_bytes()


def with_transcripts(record: Mapping[str, Json], layout: Layout) -> Mapping[str, Json]:
    """A table cannot nest, so `transcript` stands beside `audio`, or both have one number.

    Beside no recording, or several, the column is like any other that we do not know.
    """
    keys: dict[str, str] = {str(at): key for at, key in layout.series.get("audio", {}).items()}
    keys |= {"": layout.fields["audio"]} if "audio" in layout.fields else {}
    for column in layout.unknown if keys else ():
        found, words = _TRANSCRIPT_COLUMN.fullmatch(column), record[column]
        if found and (key := keys.get(found[1])) and isinstance(words, str) and words.strip():
            files = _several(record[key], "audio")
            if len(files) == 1 and isinstance(files[0], str | os.PathLike):
                record = {**record, key: {"path": files[0], TRANSCRIPT: words}}
    return record


def _several(value: Json, kind: Kind) -> list[object]:
    """A table's cell parts its files with |."""
    if isinstance(value, str) and not value.lstrip().startswith(('["', "['", "[]")):
        return [each.strip() for each in value.split("|") if each.strip()]
    if value is None or isinstance(value, str | list | tuple | float):
        return [each for each in as_list(value, kind) if each not in (None, "")]
    return [value]
