"""Where a suite's files are: at the user's path, or in a cache filled from the official source."""

import http.client
import os
import posixpath
import sys
import urllib.error
import urllib.parse
import urllib.request
import uuid
from pathlib import Path
from typing import BinaryIO

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress

from manyturn.core.errors import InputError
from manyturn.tasks.formats.text import MAX_FILE_BYTES

ORIGIN = "https://raw.githubusercontent.com"
TIMEOUT_S = 30

_PIECE_BYTES = 2**16


class Source:
    """Files of a GitHub repository at one commit, each by its path in the repository."""

    def __init__(self, repo: str, revision: str, *files: str) -> None:
        self.repo, self.revision, self.files = repo, revision, files


def locate(source: Source, path: str | None) -> Path:
    """The user's file or folder; else the cached file, or the folder that all the files are under.

    Only what the cache lacks is downloaded.
    """
    if path is not None:
        place = Path(path).expanduser()
        if not path.strip() or not os.path.exists(place):  # noqa: PTH110  Path raises for long names.
            raise InputError(
                f"There is no file or folder {path!r}. Check the path, or leave path= out to "
                f"download the data from {source.repo}."
            )
        return place
    root = _cache() / source.repo / source.revision
    for name in source.files:
        if not (root / name).is_file():
            _download(source, name, root / name)
    return root / posixpath.commonpath(source.files)


def find_file(place: Path, *names: str) -> Path:
    """`place` if it is a file; else the first of `names` that is in that folder.

    The folder may be the repository's root or any below it, so `a/b.json` is also `b.json`.
    """
    if not place.is_dir():
        return place
    if found := look_for(place, *names):
        return found
    raise InputError(
        f"The folder {place} has no {posixpath.basename(names[0])}. "
        "Give path= the file, or the folder that holds it."
    )


def look_for(folder: Path, *names: str) -> Path | None:
    """As `find_file` in a folder, but `None` if no such file is there."""
    for parts in (name.split("/") for name in names):
        for start in range(len(parts)):
            if (file := folder.joinpath(*parts[start:])).is_file():
                return file
    return None


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "manyturn" / "suites"


def _download(source: Source, name: str, target: Path) -> None:
    """A file gets its name only when it is whole, so no crash or second process sees a part."""
    url = f"{ORIGIN}/{source.repo}/{source.revision}/{urllib.parse.quote(name)}"
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        file = partial.open("wb")
    except OSError as error:
        raise InputError(
            f"The cache {_cache()} cannot be written ({error.strerror}). Set XDG_CACHE_HOME to "
            "another folder, or give the data as path=FILE_OR_FOLDER."
        ) from error
    print(f"Downloading {name} from {source.repo} to {target.parent}", file=sys.stderr)
    try:
        with file:
            _fetch(url, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except (OSError, http.client.HTTPException) as error:
        cause = error.reason if type(error) is urllib.error.URLError else error
        raise InputError(
            f"{url} could not be downloaded ({cause}). Check the connection and try again, or "
            "fetch the data another way and give it as path=FILE_OR_FOLDER."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def _fetch(url: str, file: BinaryIO) -> None:
    console = Console(stderr=True, force_jupyter=False)
    columns = BarColumn(24), DownloadColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with urllib.request.urlopen(url, timeout=TIMEOUT_S) as response, bar:
        promised = response.length  # `None` if the server does not say.
        row = bar.add_task("", total=promised)
        while max(promised or 0, file.tell()) <= MAX_FILE_BYTES:
            if not (piece := response.read(_PIECE_BYTES)):
                if file.tell() < (promised or 1):
                    raise ConnectionError(f"it broke off after {file.tell():,} bytes")
                return
            bar.advance(row, file.write(piece))
    raise InputError(
        f"{url} is larger than the {MAX_FILE_BYTES // 2**20} MiB that a file may have. "
        "Give a part of it as path=FILE."
    )
