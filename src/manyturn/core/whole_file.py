"""Writing a file whole or not at all."""

import contextlib
import errno
import glob
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from manyturn.core.errors import InputError


def write_whole(path: Path, pieces: Iterable[str]) -> None:
    """Until the last piece is on the disk, whatever was at `path` stays as it was."""
    try:
        if path.exists() and not path.is_file():  # Such as a pipe, which cannot be replaced.
            with path.open("w", encoding="utf-8", newline="") as file:
                file.writelines(pieces)
        else:
            _replace(path.resolve(), pieces)
    except OSError as error:
        remedy = "Make room, or choose" if error.errno == errno.ENOSPC else "Choose"
        message = f"Cannot write {path}: {error.strerror}. {remedy} another file."
        raise InputError(message) from error


def _replace(target: Path, pieces: Iterable[str]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    _clear_after_kills(target)
    partial = Path(f"{target}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _clear_after_kills(target: Path) -> None:
    """Remove the partial files of processes that are gone."""
    if os.name != "posix":  # Elsewhere the test below would end the process.
        return
    for partial in target.parent.glob(f"{glob.escape(target.name)}.*.partial"):
        pid = partial.name[len(target.name) + 1 : -len(".partial")]
        with contextlib.suppress(OSError, OverflowError):
            try:
                os.kill(int(pid) if pid.isdecimal() else os.getpid(), 0)
            except ProcessLookupError:
                partial.unlink()
