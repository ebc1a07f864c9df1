"""`manyturn export`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from manyturn.cli.output import write_file


def export(
    run: Path,
    /,
    *,
    format: Literal["episodes", "openai", "sharegpt", "preference", "tokens"] = "episodes",
    out: Path | None = None,
) -> None:
    """Write a run's episodes as JSON Lines.

    Args:
        run: The file that eval or import made, or the rollouts.db of train.
        format: Whole episodes; transcripts for fine-tuning (openai, sharegpt); pairs for DPO
            (preference); or ids, masks and advantages (tokens).
        out: The file to write; standard output by default.
    """
    lines = _lines(run, format)
    if out:
        write_file(out, lines, source=run)
    else:
        sys.stdout.writelines(lines)


def _lines(run: Path, format: str) -> Iterator[str]:
    from manyturn.runs.chat_export import chat_lines
    from manyturn.runs.export import episode_lines
    from manyturn.runs.preference_export import preference_lines
    from manyturn.runs.reader import read_episodes
    from manyturn.runs.tokens import token_lines

    if format == "preference":
        return preference_lines(run)
    if format in ("openai", "sharegpt"):
        return chat_lines(read_episodes(run), format)
    return (token_lines if format == "tokens" else episode_lines)(read_episodes(run))
