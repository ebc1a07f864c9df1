"""`manyturn data select`."""

import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from manyturn.cli.output import Exit, notify, print_json, write_file
from manyturn.core.errors import InputError
from manyturn.core.text import printable

if TYPE_CHECKING:
    from manyturn.data.selecting.job import Selection

_RUN_SUFFIXES = (".db", ".sqlite", ".sqlite3")


def select(
    inputs: list[str],
    /,
    *,
    out: Path,
    against: list[str] | None = None,
    keep: int | None = None,
    keep_tokens: int | None = None,
    json: bool = False,
) -> Exit:
    """Drop duplicates, broken conversations and test items, and pick a good and varied subset.

    It calls no model, and the same inputs always give the same selection.

    Args:
        inputs: Runs and logs; or else task files, families and suites.
        out: A run (.db) or JSON Lines for conversations; JSON Lines or JSON for tasks.
        against: A test set, in any of these forms, whose items must stay out. Repeatable.
        keep: Keep at most so many.
        keep_tokens: Keep at most about so many tokens.
        json: Print the counts as JSON.
    """
    from manyturn.data.inputs import refuse_overwriting
    from manyturn.data.selecting.job import Selection
    from manyturn.data.selecting.sources import open_source
    from manyturn.runs.settings import check_counts

    check_counts(keep=keep, keep_tokens=keep_tokens)
    refuse_overwriting(out, [*inputs, *(against or ())])
    to_run = out.suffix.lower() in _RUN_SUFFIXES
    with redirect_stdout(sys.stderr), ExitStack() as stack:  # A `py:` source may print.
        tests = [open_source(name, stack, notify) for name in against or ()]
        sources = [open_source(name, stack, notify, prefer_logs=to_run) for name in inputs]
        selection = Selection(sources, notify)
        _check(selection, out)
        selection.choose(tests, keep, keep_tokens)
        if selection.chosen:
            _save(selection, out)
    if json:
        print_json(selection.to_dict())
    else:
        kept = "Kept: {kept:,} of {read:,} {kind}, about {kept_tokens:,} tokens"
        lines = [kept.format(**selection.to_dict()), *selection.rejections.lines()]
        print(printable("\n".join(lines)))
    if not selection.chosen:
        notify(f"Nothing was written to {out}.")
    return Exit.DONE if selection.chosen else Exit.GATE_FAILED


def _check(selection: "Selection", out: Path) -> None:
    from manyturn.data.selecting.saving import check_conversation_file
    from manyturn.tasks.writing import check_task_file, fits_a_file

    with_tasks = [source for source in selection.sources if source.tasks is not None]
    if not with_tasks:
        check_conversation_file(out)
        return
    for source in selection.sources:
        if source.tasks is None:
            raise InputError(
                f"{with_tasks[0].name} holds tasks, and {source.name} conversations. "
                "Select from each kind apart."
            )
        if not all(map(fits_a_file, source.tasks)):
            raise InputError(
                f"The tasks of {source.name} come with an environment, which a task file cannot "
                "name. Play them with manyturn eval, and select from the run."
            )
    check_task_file(out)


def _save(selection: "Selection", out: Path) -> None:
    from manyturn.data.selecting.saving import LINES, save_run
    from manyturn.runs.export import episode_lines
    from manyturn.tasks.writing import task_lines

    source = Path(selection.sources[0].name)
    if selection.kind == "tasks":
        write_file(out, task_lines(selection.tasks(), out), source=source)
    elif out.suffix.lower() in LINES:
        write_file(out, episode_lines(selection.episodes()), source=source)
    else:
        save_run(selection, out)
        notify(f"Wrote {out}")
