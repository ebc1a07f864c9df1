"""Writes that kill -9, a power cut or a full disk cannot leave half done."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from manyturn.core.errors import FatalError

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once all of it is on the disk."""
    partial = path.with_name(path.name + PARTIAL)
    with writing_to(path):
        try:
            path.parent.mkdir(exist_ok=True)
            with partial.open("wb") as file:
                yield file
            sync(partial)
            partial.replace(path)
            sync(path.parent)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a failure to write into an error that says what to do."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # torch raises an error of its own while it handles that of the disk.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise FatalError(
            f"Cannot write {path} ({cause.strerror or cause}). The last checkpoint is intact. "
            "Free some disk space and run the command again."
        ) from error


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    if path.is_dir():
        with suppress(OSError):  # Not every system can.
            _sync(path, os.O_RDONLY)
    else:
        _sync(path, os.O_RDWR)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
