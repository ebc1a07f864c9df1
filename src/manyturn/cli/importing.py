"""`manyturn import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from manyturn.cli.output import Exit, notify, print_json, until_stopped
from manyturn.core.errors import InputError
from manyturn.core.text import printable

if TYPE_CHECKING:
    from manyturn.runs.logs.importing import Imported

_OUTCOMES = {
    "added": "added",
    "continued": "continued",
    "present": "already there",
    "unmatched": "unmatched",
    "errors": "in error",
}


def import_logs(
    *files: Path,
    out: Path,
    format: str | None = None,
    tasks: str | None = None,
    scorer: str | None = None,
    assistant: list[str] | None = None,
    user_channel: Literal[1, 2] = 1,
    skip_bad: bool = False,
    redact: bool = False,
    redact_pattern: list[str] | None = None,
    trust: bool = False,
    no_sandbox: bool = False,
    json: bool = False,
) -> Exit:
    """Read logs of conversations into a run, to report on, judge, replay or train from.

    The same command again adds nothing.

    Args:
        files: JSON, JSON Lines, CSV, Parquet, WebVTT, SRT or RTTM; also gzipped or zipped. Or
            two-channel recordings.
        out: The run, new or not.
        format: Refuse any other: openai, anthropic, sharegpt, chatgpt, table, tau-bench,
            lost-in-conversation, otel, replies or episodes. By default the content decides.
        tasks: Match the recorded replies to these tasks, and score them. As in eval.
        scorer: A scorer for all of those tasks, in place of their own.
        assistant: Where speakers have names, the assistant's; the others are the user. Repeatable.
        user_channel: The channel of a recording that has the user; 1 is the left.
        skip_bad: Name and skip a bad record, instead of importing nothing.
        redact: Keep e-mail addresses, phone and card numbers and keys out of the run.
        redact_pattern: A regular expression to redact as well. Implies --redact. Repeatable.
        trust: Allow the task file to name code to run.
        no_sandbox: Run the code in recorded replies unconfined, with all your rights.
        json: Print the counts as JSON.
    """
    from manyturn.runs.logs import importing
    from manyturn.runs.redaction import Redactor
    from manyturn.runs.taskset import load_tasks
    from manyturn.sandbox.permission import confinement

    if not files:
        raise InputError("There is no file to import. Give one: manyturn import FILE --out RUN")
    if scorer and not tasks:
        raise InputError("--scorer grades replies to tasks. Add --tasks, or use: manyturn judge")
    redactor = Redactor(redact_pattern or ()) if redact or redact_pattern else None

    def work() -> "Imported":
        with confinement(not no_sandbox):
            chosen = load_tasks(tasks, scorer=scorer, trust=trust) if tasks else None
            return importing.import_logs(
                *(files, out),
                format=format,
                tasks=chosen,
                skip_bad=skip_bad,
                redactor=redactor,
                user_channel=user_channel,
                assistants=assistant or (),
            )

    result, stopped = until_stopped(work)
    if result is None:
        notify(stopped)
        return Exit.INCOMPLETE
    if json:
        print_json(result.to_dict())
    else:
        print(printable(_in_words(result, out)))
    return Exit.INCOMPLETE if result.errors else Exit.DONE


def _in_words(result: "Imported", out: Path) -> str:
    counts = result.to_dict()
    read = ", ".join(f"{count:,} {name}" for name, count in result.formats.items())
    outcomes = [
        f"{counts[key]:,} {words}"
        for key, words in _OUTCOMES.items()
        if counts[key] or key == "added"
    ]
    skipped = f" Bad records skipped: {counts['skipped']:,}." if counts["skipped"] else ""
    return f"Conversations read: {read}.{skipped} In {out}: {', '.join(outcomes)}."
