"""`manyturn export`."""

import sys
from pathlib import Path
from typing import Literal

from manyturn.cli.output import write_file


def export(
    run: Path, /, *, format: Literal["episodes", "tokens"] = "episodes", out: Path | None = None
) -> None:
    """Write a run's episodes as JSON Lines.

    Args:
        run: The file that eval made, or the rollouts.db of train.
        format: The shape of each line: a whole episode, or its ids, masks and advantages.
        out: The file to write; standard output by default.
    """
    from manyturn.runs.export import episode_lines
    from manyturn.runs.reader import read_episodes
    from manyturn.runs.tokens import token_lines

    lines = (token_lines if format == "tokens" else episode_lines)(read_episodes(run))
    if out:
        write_file(out, lines, source=run)
    else:
        sys.stdout.writelines(lines)
