"""The runs and training folders that a page shows, and how to tell that one has changed."""

import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.messages import Json
from manyturn.core.text import printable
from manyturn.runs import database
from manyturn.runs.training_folder import (
    ALONG_THE_WAY,
    DEMONSTRATIONS,
    METRICS,
    RECORD,
    RESULT,
    ROLLOUTS,
)

_QUIET_S = 600
"""A writer that was killed leaves its lock behind."""


@dataclass(frozen=True, slots=True)
class Source:
    """A run, or the folder of a training job with the runs in it."""

    name: str
    path: Path
    is_training: bool

    def runs(self) -> dict[str, Path]:
        """By the name that links use. A job makes its runs as it goes."""
        if not self.is_training:
            return {self.name: self.path}
        paths = (self.path / name for name in (RESULT, ROLLOUTS, DEMONSTRATIONS, ALONG_THE_WAY))
        return {f"{self.name}/{path.name}": path for path in paths if database.is_run(path)}

    def has_overview(self, run: Path) -> bool:
        """A job's other runs are for reading. The curves show their arms, one a step, better."""
        return not self.is_training or run.name == RESULT

    def files(self) -> list[Path]:
        records = [self.path / RECORD, self.path / METRICS] if self.is_training else []
        return [*records, *self.runs().values()]

    def state(self) -> dict[str, Json]:
        """What the page asks for again and again."""
        marks = _marks(files := self.files())
        locked = any(Path(f"{path.resolve()}-lock").exists() for path in files)
        return {
            "name": self.name,
            "training": self.is_training,
            "runs": list(self.runs()),
            "stamp": digest(marks),
            "live": locked and any(time.time() - changed / 1e9 < _QUIET_S for changed, _ in marks),
        }


def open_sources(paths: Sequence[Path]) -> list[Source]:
    """Refuses what is neither a run nor a training folder, before anything is served."""
    sources: dict[str, Source] = {}
    for path in {path.resolve(): path for path in paths}.values():
        if not path.is_dir():
            with database.reading(path):
                pass
        elif not (path / RECORD).is_file():
            raise InputError(
                f"{path} is a folder that `manyturn train` did not write: it has no {RECORD}. "
                "Name a run in it, or a training folder."
            )
        name = own = printable(path.resolve().name if path.name in ("", "..") else path.name)
        while name in sources:
            name = f"{own} ({len(sources) + 1})" if name == own else f"{name}+"
        sources[name] = Source(name, path, path.is_dir())
    return list(sources.values())


def stamp(paths: Iterable[Path]) -> str:
    """Changes whenever one of the files does."""
    return digest(_marks(paths))


def _marks(paths: Iterable[Path]) -> list[tuple[int, int]]:
    marks = []
    for path in paths:
        for suffix in ("", "-wal"):
            with contextlib.suppress(OSError):
                found = Path(f"{path.resolve()}{suffix}").stat()
                if found.st_size:  # A reader, too, makes an empty log.
                    marks.append((found.st_mtime_ns, found.st_size))
    return marks
