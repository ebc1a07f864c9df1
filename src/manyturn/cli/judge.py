"""`manyturn judge`."""

import contextlib
import sys
from pathlib import Path

from manyturn.cli.output import Exit, notify, print_json, print_page, until_stopped


def judge(
    run: Path,
    /,
    *,
    model: str,
    rubric: str,
    against: Path | None = None,
    limit: int | None = None,
    concurrency: int = 32,
    budget_tokens: int | None = None,
    json: bool = False,
) -> Exit:
    """Have a model grade a run's conversations by a rubric, and keep the verdicts in the run.

    The same command again resumes. The report then shows the judge's figure too.

    Args:
        run: The file that eval, import or serve --record made.
        model: The judge, such as openai:gpt-4o-mini or hf:NAME.
        rubric: A built-in name, a file, or a sentence. See: manyturn list rubrics
        against: A file of labels, with which to audit the judge and correct its scores.
        limit: Judge only the first so many tasks.
        concurrency: Conversations at once.
        budget_tokens: Stop once this command has spent so many tokens.
        json: Print JSON.
    """
    from manyturn.analysis.judging.docket import Docket
    from manyturn.analysis.judging.labels import read_labels
    from manyturn.analysis.judging.results import Results
    from manyturn.analysis.judging.sitting import Sitting
    from manyturn.cli.loop import run_loop
    from manyturn.models import close_model
    from manyturn.runs.budget import Budget
    from manyturn.runs.progress import Progress
    from manyturn.runs.settings import check_counts
    from manyturn.scorers.judging import load_rubric
    from manyturn.scorers.judging.scorer import JudgeModel

    check_counts(limit=limit, concurrency=concurrency, budget_tokens=budget_tokens)
    loaded = load_rubric(rubric)
    docket = Docket(run, loaded, read_labels(against, loaded) if against else None)
    with contextlib.redirect_stdout(sys.stderr):  # Loading the user's own judge may print.
        sitting = Sitting(docket, JudgeModel.load(model.strip()))
    cases = docket.first_tasks(limit)

    async def work() -> None:
        try:
            await sitting.hear(cases, concurrency, Budget(budget_tokens), Progress())
        finally:
            await close_model(sitting.judge.model)

    _, stopped = until_stopped(lambda: run_loop(work(), [model]))
    results = Results(sitting, cases)
    if json:
        print_json(results.to_dict(), results.notes())
    else:
        print_page(results.page)
    if stopped:
        notify(stopped)
    return Exit.DONE if results.complete and not stopped else Exit.INCOMPLETE
