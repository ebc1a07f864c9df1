"""`manyturn data lessons`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators

from manyturn.cli.output import Exit, notify, print_json, until_stopped
from manyturn.core.text import printable

_POSITIVE = Parameter(validator=validators.Number(gte=1, lte=10**15))
_REASONS = {
    "answer": "holding a task's answer",
    "quote": "only quoting the conversation",
    "duplicate": "repeating a lesson",
    "length": "being too long or too short",
    "full": "want of room",
    "number": "naming no lesson",
}


def lessons(
    run: Path,
    /,
    *,
    model: str,
    out: Path,
    limit: Annotated[int | None, _POSITIVE] = None,
    max_tokens: Annotated[int, _POSITIVE] = 200,
    budget_tokens: Annotated[int | None, _POSITIVE] = None,
    json: bool = False,
) -> Exit:
    """Learn short lessons from a run's failures, for the strategy lessons:path=FILE.

    The same command again resumes; another run adds to the same file.

    Args:
        run: The file that eval made, from tasks that you will not test on.
        model: The curator, which reads each failure and edits the lessons.
        out: The file that keeps the lessons.
        limit: Use only the first so many failures.
        max_tokens: The cap on each of the curator's replies.
        budget_tokens: Stop once this command has spent so many tokens.
        json: Print the counts as JSON.
    """
    import asyncio

    from manyturn.data.lessons import prepare
    from manyturn.models import close_model, load_model
    from manyturn.runs.progress import Progress

    learning = prepare(run, out, limit=limit, budget_tokens=budget_tokens)

    async def learn() -> None:
        curator = load_model(model)
        try:
            await learning.learn(curator, max_tokens, Progress())
        finally:
            await close_model(curator)

    _, stopped = until_stopped(lambda: asyncio.run(learn()))
    if json:
        print_json(learning.to_dict())
    else:
        print(printable(_in_words(learning.to_dict(), run, out)))
    if stopped:
        notify(stopped)
    return Exit.INCOMPLETE if stopped or learning.unread else Exit.DONE


def _in_words(counts: dict[str, Any], run: Path, out: Path) -> str:
    if not counts["failures"]:
        return f"{run} holds no scored failure, so there is nothing to learn from."
    why = [f"{count} for {_REASONS[key]}" for key, count in counts["rejected"].items() if count]
    lines = [
        f"Failures read: {counts['failures'] - counts['unread']:,} of {counts['failures']:,}",
        "Edits: {inserted} inserted, {updated} updated, {deleted} deleted".format(**counts),
        f"Rejected: {', '.join(why) or 'none'}",
        f"Lessons in {out}: {counts['lessons']}",
    ]
    return "\n".join(lines)
