"""Which specs this user ran into which run, so that playing it again needs no `--trust`.

The record is kept outside the run, where a file that is passed around cannot carry or forge it.
It is by path and spec: a file put in the same place gains only what its owner already ran there.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from manyturn.core.hashing import digest
from manyturn.core.specs import needs_trust
from manyturn.core.tasks import Task
from manyturn.runs.plan import Plan


def note_own(run: Path, plan: Plan) -> None:
    """Without a folder to write to, later commands merely ask for `--trust`."""
    specs = set(specs_of(plan.tasks.by_version.values()))
    for arm in (each.arm for each in plan.arms):
        specs |= {arm.model, arm.protocol, arm.context}
        specs |= {str(arm.settings.get(side, "")) for side in ("user", "tools", "voice")}
    with contextlib.suppress(OSError, RuntimeError):
        for mark in (_mark(run, spec) for spec in specs if needs_trust(spec)):
            mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            mark.touch()


def is_own(run: Path, spec: str) -> bool:
    with contextlib.suppress(OSError, RuntimeError):
        return _mark(run, spec).is_file()
    return False


def specs_of(tasks: Iterable[Task]) -> Iterator[str]:
    for task in tasks:
        named = (task.scorer, task.protocol, task.tools, *(turn.scorer for turn in task.turns))
        yield from filter(None, named)


def _mark(run: Path, spec: str) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "manyturn", "own-runs", digest(os.fsencode(run.resolve()).hex(), spec))
