"""The page as one file that opens offline, with as many conversations as its size limit allows."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Raw

from manyturn.analysis import render
from manyturn.analysis.report import Analysis, analyse
from manyturn.core.messages import Json
from manyturn.runs.packing import encode
from manyturn.viewer.conversation import open_conversations
from manyturn.viewer.curves import read_curves
from manyturn.viewer.document import document, embedded
from manyturn.viewer.listing import Row, read_listing
from manyturn.viewer.overview import overview_of
from manyturn.viewer.sources import Source

MAX_BYTES = 20_000_000
_NOTE_BYTES = 2000
_MAX_MISSES = 20
_TOGETHER = 120
"""A task with more episodes than this may be saved in part."""


class SavedPage:
    """Every figure is in it. Conversations go in by whole tasks, the most telling first."""

    def __init__(self, source: Source, max_bytes: int = MAX_BYTES) -> None:
        self._source, self._paths = source, source.runs()
        reported = (item for item in self._paths.items() if source.has_overview(item[1]))
        self.analyses: dict[str, Analysis] = {name: analyse(path) for name, path in reported}
        self._curves = read_curves(source.path) if source.is_training else None
        self._runs: dict[str, dict[str, Json]] = {}
        rows = {}
        for name, path in self._paths.items():
            listing = read_listing(path)
            rows[name], listing.rows = listing.rows, []
            overview = overview_of(self.analyses[name], path) if name in self.analyses else None
            self._runs[name] = {"overview": overview, "listing": listing, "episodes": {}}
        self.left_out = ""
        """A sentence, unless it holds everything."""
        room = max_bytes - len(self.html().encode()) - _NOTE_BYTES
        for done, name in enumerate(sorted(rows, key=lambda name: len(rows[name]))):
            room -= self._fill(name, rows[name], room // (len(rows) - done))
        held = sum(len(run["episodes"]) for run in self._runs.values())
        if held < (count := sum(map(len, rows.values()))):
            self.left_out = (
                f"To stay under {max_bytes / 1e6:g} MB, this file holds {held:,} of {count:,} "
                "conversations, taking tasks with a failure first. Its figures cover them all. "
                f"To read the rest: manyturn view {shlex.quote(source.name)}"
            )

    def html(self) -> str:
        state = {"sources": [self._source.state() | {"live": False, "stamp": ""}]}
        saved = state | {"left_out": self.left_out, "training": self._curves, "runs": self._runs}
        first = next(iter(self.analyses.values()), None)
        plain = render.to_html(first.page) if first else ""
        return document(f"{self._source.name} · manyturn", embedded(encode(saved)), plain)

    def _fill(self, name: str, rows: Sequence[Row], room: int) -> int:
        """Returns the bytes that it took."""
        run = self._runs[name]
        example = run["overview"] and run["overview"]["example"]
        used = 0
        for episodes, size in _fitting(self._paths[name], _by_task(rows, example), room):
            run["episodes"] |= episodes
            used += size
        run["listing"].rows = [row for row in rows if row.key in run["episodes"]]
        return used


def _by_task(rows: Sequence[Row], example: dict[str, Json] | None) -> list[list[Row]]:
    tasks = defaultdict(list)
    for row in rows:
        tasks[row.task].append(row)
    parts = []
    for own in tasks.values():
        own.sort(key=lambda row: row.repeat)
        parts += [own[at : at + _TOGETHER] for at in range(0, len(own), _TOGETHER)]
    return sorted(
        parts,
        key=lambda own: (
            not (example and own[0].task == example["task"]),
            not any(row.kind for row in own),
            not any(row.outcome in ("failed", "error") for row in own),
        ),
    )


def _fitting(
    path: Path, tasks: Sequence[Sequence[Row]], room: int
) -> Iterator[tuple[dict[str, Raw], int]]:
    """A task that is too large is passed over, since a smaller one may still fit."""
    misses = 0
    with open_conversations(path) as run:
        for rows in tasks:
            episodes, size = {}, 0
            for row in rows:
                if size <= room and (episode := run.whole(row.key)):
                    episodes[row.key] = Raw(body := embedded(encode(episode)))
                    size += len(body) + len(embedded(encode((row, row.key))))
            if size <= room:
                room, misses = room - size, 0
                yield episodes, size
            elif (misses := misses + 1) >= _MAX_MISSES:
                return
