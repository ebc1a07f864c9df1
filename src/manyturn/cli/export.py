"""`manyturn export`."""

import sys
from pathlib import Path
from typing import Literal

from manyturn.cli.output import write_file


def export(
    run: Path, /, *, format: Literal["episodes"] = "episodes", out: Path | None = None
) -> None:
    """Write a run's episodes as JSON Lines.

    Args:
        run: The file that eval made.
        format: The shape of each line.
        out: The file to write; standard output by default.
    """
    from manyturn.runs.export import episode_lines
    from manyturn.runs.reader import read_episodes

    lines = episode_lines(read_episodes(run))
    if out:
        write_file(out, lines, source=run)
    else:
        sys.stdout.writelines(lines)
