"""`manyturn report`."""

from pathlib import Path

from manyturn.cli.output import Exit, print_findings, write_file
from manyturn.core.errors import InputError


def report(
    run: Path, /, *, json: bool = False, html: Path | None = None, csv: Path | None = None
) -> Exit:
    """Show the scores and contrasts of a run, also of one in progress.

    Args:
        run: The file that eval made.
        json: Print JSON.
        html: Write a page that opens offline.
        csv: Write a table with one row an arm.
    """
    from manyturn.analysis import render
    from manyturn.analysis.report import analyse

    if json + bool(html) + bool(csv) > 1:
        raise InputError("Give only one of --json, --html and --csv.")
    findings = analyse(run)
    if html:
        write_file(html, [render.to_html_file(findings.page)], source=run)
    elif csv:
        write_file(csv, [render.to_csv(findings.to_dict()["arms"])], source=run)
    else:
        print_findings(findings, as_json=json)
    return Exit.DONE if any(result.scored for result in findings.arms) else Exit.INCOMPLETE
