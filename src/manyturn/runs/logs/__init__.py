"""Logs in: the conversations that other programs recorded, as episodes."""

from collections.abc import Iterator
from pathlib import Path

from manyturn.core.episodes import Episode
from manyturn.runs.database import is_run
from manyturn.runs.reader import read_episodes

__all__ = ["read_conversations"]


def read_conversations(path: Path) -> Iterator[Episode]:
    """The episodes of a run, or of any log that can be imported, one at a time.

    A bad record is an `InputError` that names its line, raised before the first episode.
    """
    from manyturn.runs.logs.reading import open_logs  # `eval` needs none of the readers.

    if is_run(path):
        yield from read_episodes(path)
        return
    with open_logs([path]) as logs:
        for episodes in logs.by_file():
            for _, episode in episodes:
                yield episode
