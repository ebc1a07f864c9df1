"""`manyturn report`."""

from pathlib import Path
from typing import TYPE_CHECKING

from manyturn.cli.output import Exit, notify, print_analysis, write_file
from manyturn.core.errors import InputError

if TYPE_CHECKING:
    from manyturn.analysis.report import Analysis


def report(
    run: Path, /, *, json: bool = False, html: Path | None = None, csv: Path | None = None
) -> Exit:
    """Show the scores and contrasts of a run, also of one in progress.

    Args:
        run: The file that eval made. With --html, also a folder that train made.
        json: Print JSON.
        html: Write the page of `manyturn view` as one file that opens offline.
        csv: Write a table with one row an arm.
    """
    from manyturn.analysis import render
    from manyturn.analysis.report import analyse

    if json + bool(html) + bool(csv) > 1:
        raise InputError("Give only one of --json, --html and --csv.")
    if html:
        return _save_page(run, html)
    analysis = analyse(run)
    if csv:
        write_file(csv, [render.to_csv(analysis.to_dict()["arms"])], source=run)
    else:
        print_analysis(analysis, as_json=json)
    return Exit.DONE if _has_results(analysis) else Exit.INCOMPLETE


def _has_results(analysis: "Analysis") -> bool:
    """A log that nothing has graded is no failure, so it counts."""
    return bool(analysis.pairs) or any(arm.finished for arm in analysis.arms)


def _save_page(run: Path, html: Path) -> Exit:
    from manyturn.viewer.saving import SavedPage
    from manyturn.viewer.sources import open_sources

    (source,) = open_sources([run])
    page = SavedPage(source)
    own = (path for path in source.files() if path.resolve() == html.resolve())
    write_file(html, [page.html()], source=next(own, run))
    if page.left_out:
        notify(f"Note: {page.left_out}")
    found = any(map(_has_results, page.analyses.values()))
    return Exit.DONE if found or source.is_training else Exit.INCOMPLETE
