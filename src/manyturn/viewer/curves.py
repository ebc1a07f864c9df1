"""A training folder as the page shows it: a curve for each figure, and the held-out result."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, TypeAlias

import msgspec

from manyturn.analysis.arms import ArmResult
from manyturn.analysis.contrasts import AFTER, BEFORE
from manyturn.analysis.held_out import held_out_sentence
from manyturn.analysis.report import analyse
from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.runs.database import is_run
from manyturn.runs.reader import read_arms
from manyturn.runs.training_folder import ALONG_THE_WAY, METRICS, RECORD, RESULT

Points: TypeAlias = list[tuple[float, ...]]
"""The step and the value, and then the ends of its interval if it has one."""

MAX_POINTS = 1000
_MAX_BYTES = 256 * 2**20


class _Job(msgspec.Struct):
    recipe: dict[str, Any]
    saved_steps: int = 0


def read_curves(folder: Path) -> dict[str, Json]:
    try:
        job = msgspec.json.decode(_content(folder / RECORD), type=_Job)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{folder / RECORD} is damaged ({error}). Restore it.") from error
    series: dict[str, dict[int, tuple[float, ...]]] = defaultdict(dict)
    steps = 0
    for steps, figures in _steps(folder / METRICS):
        for name, value in figures.items():
            series[name][steps] = (value,)
    for name, step, estimate in _held_out(folder, job.saved_steps):
        if step <= max(steps, job.saved_steps):
            series[name][step] = estimate
    return {
        "recipe": dict(_flattened(job.recipe)),
        "steps": steps,
        "finished": 0 < steps <= job.saved_steps,
        "headline": _result(folder / RESULT),
        "series": {
            name: _thinned([(step, *rest) for step, rest in sorted(points.items())])
            for name, points in series.items()
        },
    }


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is over {_MAX_BYTES >> 20} MB, the most that is shown.")
        return path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the folder.") from error


def _steps(path: Path) -> Iterator[tuple[int, dict[str, float]]]:
    lines = _content(path).splitlines(keepends=True) if path.exists() else []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            figures = msgspec.json.decode(line, type=dict[str, float | None])
            step = int(figures.pop("step", None) or number)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if not line.endswith((b"\n", b"\r")):  # It is being written.
                return
            raise InputError(
                f"{path}, line {number}, holds no step's figures ({error}). Mend or delete it."
            ) from error
        figures.pop("version", None)
        yield step, {name: value for name, value in figures.items() if value is not None}


def _held_out(folder: Path, last: int) -> Iterator[tuple[str, int, tuple[float, ...]]]:
    """The runs know the intervals, and the scores before the first step and after the last."""
    for path in filter(is_run, (folder / ALONG_THE_WAY, folder / RESULT)):
        for record in read_arms(path):
            numbered = re.fullmatch(r"step (\d{1,10})", record.arm.model)
            step = int(numbered[1]) if numbered else {BEFORE: 0, AFTER: last}.get(record.arm.model)
            if step is None or record.not_run or (record.arm.model == AFTER and not last):
                continue
            if estimate := ArmResult(record).estimate:
                ends = estimate.interval or ()
                yield f"held_out/{record.arm.protocol}", step, (estimate.value, *ends)


def _result(run: Path) -> str | None:
    if not is_run(run):
        return None
    findings = analyse(run)
    return (held_out_sentence(run) or findings.headline) if findings.contrasts else None


def _thinned(points: Points) -> Points:
    """Of a long curve, the means of equal stretches, each at its last step."""
    size = math.ceil(len(points) / MAX_POINTS)
    stretches = (points[at : at + size] for at in range(0, len(points), size))
    if size == 1:
        return points
    return [(each[-1][0], fmean(point[1] for point in each)) for each in stretches]


def _flattened(table: dict[str, Json], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        if isinstance(value, dict) and not prefix:
            yield from _flattened(value, f"{name}.")
        elif value not in (None, "", []):
            shown = value if isinstance(value, str) else msgspec.json.encode(value).decode()
            yield prefix + name, shown
