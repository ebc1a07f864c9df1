"""Where each step's figures go: a file, the trackers, and a warning if they look bad."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

import msgspec

from manyturn.core.errors import FatalError, describe
from manyturn.runs.training_folder import METRICS
from manyturn.training.recipe import Recipe
from manyturn.training.samples import Figures
from manyturn.training.watching.alarms import alarms
from manyturn.training.watching.trackers import Tracker, check_trackers, start_tracker

if TYPE_CHECKING:
    from manyturn.training.model.folder import Folder
    from manyturn.training.scaling.team import Team

log = logging.getLogger("manyturn")

VERSION = 1


class Metrics:
    """Starts from the checkpoint's `history`, and drops later steps. Only the leader writes."""

    def __init__(
        self,
        recipe: Recipe,
        folder: "Folder",
        history: Sequence[Figures],
        team: "Team",
        *,
        rewarded: bool = True,
    ) -> None:
        self._rewarded = rewarded
        self._recipe, self._history, self._leads = recipe, list(history), team.leads
        self._path = folder.path / METRICS
        self._trackers: list[Tracker] = []
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if not self._leads:
            return self
        check_trackers(self._recipe)
        with self._writing():
            partial = self._path.with_suffix(".partial")
            partial.write_bytes(b"".join(map(_line, self._history)))
            partial.replace(self._path)
        with contextlib.ExitStack() as stack:
            for name in dict.fromkeys(self._recipe.trackers):
                tracker = start_tracker(name, self._recipe, self._path.parent, len(self._history))
                stack.callback(self._finish, tracker)
                self._trackers.append(tracker)
            self._track()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def add(self, figures: Figures) -> None:
        """Record the next step."""
        if not self._leads:
            return
        self._history.append(figures)
        with self._writing(), self._path.open("ab") as file:
            file.write(_line(figures))
        self._track()
        for text in alarms(self._recipe, self._history, rewarded=self._rewarded):
            log.warning(f"Step {len(self._history)}: {text}")

    def _track(self) -> None:
        for tracker in list(self._trackers):
            with self._sparing_the_job(tracker):
                tracker.extend(self._history)

    def _finish(self, tracker: Tracker) -> None:
        with self._sparing_the_job(tracker):
            tracker.backend.finish()

    @contextlib.contextmanager
    def _sparing_the_job(self, tracker: Tracker) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if tracker in self._trackers:
                self._trackers.remove(tracker)
                log.warning(
                    f"The tracker {tracker.name} failed ({describe(error)}), and gets no more "
                    f"figures. They are all in {self._path}."
                )

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FatalError(
                f"Cannot write {self._path}: {error.strerror}. Mend that, and the same command "
                "resumes."
            ) from error


def _line(figures: Figures) -> bytes:
    """A figure that is not finite becomes `null`, as JSON has nothing else for it."""
    values = {
        name: value if type(value) is int else float(value) for name, value in figures.items()
    }
    return msgspec.json.encode({"version": VERSION, **values, "step": int(figures["step"])}) + b"\n"
