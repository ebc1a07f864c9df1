"""The user's own folder of documents, read and indexed once a process unless it changes."""

import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.text import printable
from manyturn.envs.search.documents import SUFFIXES, read_document, split_passages
from manyturn.envs.search.index import Index, Passage
from manyturn.tasks.formats.values import FormatError

log = logging.getLogger("manyturn")

MAX_ENTRIES = 50_000
MAX_BYTES = 100 * 2**20
PROGRESS_S = 2

_Skipped = defaultdict[str, list[str]]
"""The names of files, by the reason that they are left out."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The documents as they were when last read."""

    index: Index
    revision: str
    """A hash of their names and text."""


@lru_cache(maxsize=8)
def folder_at(root: Path) -> "Folder":
    return Folder(root)


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.RLock()
        self._snapshot: Snapshot | None = None
        self._stamps: list[tuple[Path, int, int, int]] = []

    def latest(self) -> Snapshot:
        """The last snapshot taken, without a look at the disk."""
        with self._lock:
            return self._snapshot or self.refresh()

    def refresh(self) -> Snapshot:
        """Read the folder again if any file in it has changed."""
        with self._lock:
            skipped: _Skipped = defaultdict(list)
            files = sorted(self._walk(skipped))
            stamps = [(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in files]
            if self._snapshot is None or stamps != self._stamps:
                hashes: list[str] = []
                index = Index(self._passages([path for path, _ in files], hashes, skipped))
                _note(skipped)
                if not hashes:
                    raise InputError(
                        f"{self._root} holds no text to search. "
                        f"Add files whose names end in {', '.join(SUFFIXES)}."
                    )
                self._snapshot, self._stamps = Snapshot(index, digest(hashes)), stamps
            return self._snapshot

    def _walk(self, skipped: _Skipped) -> Iterator[tuple[Path, os.stat_result]]:
        waiting, entries, size = [self._root], 0, 0
        while waiting:
            folder = waiting.pop()
            try:
                for path in folder.iterdir():
                    entries += 1
                    if path.name.startswith("."):
                        continue
                    if path.is_symlink():
                        skipped["links are not followed"].append(self._name(path))
                    elif path.is_dir():
                        waiting.append(path)
                    elif path.is_file() and path.suffix.lower() in SUFFIXES:
                        size += (status := path.stat()).st_size
                        yield path, status
                    else:
                        skipped["not named as text, Markdown or HTML"].append(self._name(path))
                    if entries > MAX_ENTRIES or size > MAX_BYTES:
                        raise InputError(
                            f"{self._root} is too large to search. The limits are {MAX_ENTRIES:,} "
                            f"files and {MAX_BYTES // 2**20} MiB of text. Name a smaller folder."
                        )
            except OSError as error:
                raise InputError(
                    f"Cannot read {error.filename}: {error.strerror}. "
                    "Check its permissions, or move it out of the searched folder."
                ) from error

    def _passages(
        self, paths: list[Path], hashes: list[str], skipped: _Skipped
    ) -> Iterator[Passage]:
        shown = time.monotonic()
        for count, path in enumerate(paths):
            if time.monotonic() > shown + PROGRESS_S:
                log.warning(f"Indexed {count:,} of {len(paths):,} documents.")
                shown = time.monotonic()
            name = self._name(path)
            try:
                text = read_document(path)
            except FormatError as error:
                unreadable = error.__cause__ if isinstance(error.__cause__, OSError) else None
                reason = "empty, binary, or not in UTF-8, UTF-16 or Windows-1252"
                skipped[str(unreadable.strerror) if unreadable else reason].append(name)
                continue
            if text.strip():
                hashes.append(digest(name, text))
                yield from split_passages(name, text)
            else:
                skipped["no visible text"].append(name)

    def _name(self, path: Path) -> str:
        return printable(path.relative_to(self._root).as_posix()).replace("\n", " ")


def _note(skipped: _Skipped) -> None:
    for reason, names in sorted(skipped.items()):
        more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
        log.warning(f"Search leaves out {', '.join(sorted(names)[:3])}{more} ({reason}).")
