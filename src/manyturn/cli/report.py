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
    return Exit.DONE if _has_scores(analysis) else Exit.INCOMPLETE


def _has_scores(analysis: "Analysis") -> bool:
    """A recorded call has no score, but its turn-taking figures are a result."""
    from manyturn.runs.listening import OVERLAP_RATE

    timed = (OVERLAP_RATE in each.metrics for arm in analysis.arms for each in arm.unscored)
    return bool(analysis.pairs) or any(arm.scored for arm in analysis.arms) or any(timed)


def _save_page(run: Path, html: Path) -> Exit:
    from manyturn.viewer.saving import SavedPage
    from manyturn.viewer.sources import open_sources

    (source,) = open_sources([run])
    page = SavedPage(source)
    own = (path for path in source.files() if path.resolve() == html.resolve())
    write_file(html, [page.html()], source=next(own, run))
    if page.left_out:
        notify(f"Note: {page.left_out}")
    scored = any(map(_has_scores, page.analyses.values()))
    return Exit.DONE if scored or source.is_training else Exit.INCOMPLETE
