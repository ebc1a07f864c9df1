"""`manyturn blame`."""

import math
from pathlib import Path

from manyturn.cli.output import Exit, notify, print_json, print_page, until_stopped
from manyturn.core.errors import InputError

MAX_SAMPLES = 1000


def blame(
    run: Path,
    /,
    *,
    samples: int = 32,
    temperature: float | None = None,
    min_score: float | None = None,
    model: list[str] | None = None,
    rubric: str | None = None,
    judge: str | None = None,
    user: str | None = None,
    tools: str | None = None,
    task: list[str] | None = None,
    limit: int | None = None,
    concurrency: int = 32,
    budget_tokens: int | None = None,
    ray: str | None = None,
    trust: bool = False,
    no_sandbox: bool = False,
    json: bool = False,
) -> Exit:
    """Fork each failed episode to find the reply that lost it, and the kind of failure.

    The findings are kept in the run, for report and view. The same command again resumes.

    Args:
        run: The file that eval, import or serve --record made.
        samples: The most forks from one turn in one stage.
        temperature: Of the forks. By default the run's own, or 0.7 where that is 0.
        min_score: The lowest score that is a success; 1 by default, or 0.7 on a rubric's scale.
        model: For logs, the model that plays the forks. Else the run's own, named again.
        rubric: For logs: what counts as a success. See: manyturn list rubrics
        judge: For logs: the model that applies the rubric; by default --model.
        user: The run's own simulated user, named again.
        tools: The run's own tools, named again.
        task: Take only the episodes of the task with this id. Repeatable.
        limit: Take only so many failed episodes, or so many logs.
        concurrency: Conversations at once.
        budget_tokens: Stop once this command has spent so many tokens.
        ray: Play on a Ray cluster: its head's HOST:PORT, auto, or local to start one here.
        trust: Allow a run that you did not make to name code to run, and addresses to contact.
        no_sandbox: Run the code that a model writes unconfined, with all your rights.
        json: Print JSON.
    """
    from manyturn.analysis.blaming.inquiry import Inquiry, Settings
    from manyturn.analysis.blaming.results import Results
    from manyturn.cli.loop import run_loop
    from manyturn.runs.budget import Budget
    from manyturn.runs.cluster import on_ray
    from manyturn.runs.progress import Progress
    from manyturn.runs.rebuilding import Renamed
    from manyturn.runs.settings import check_counts
    from manyturn.sandbox.permission import confinement

    check_counts(samples=samples, limit=limit, concurrency=concurrency, budget_tokens=budget_tokens)
    if samples > MAX_SAMPLES:
        raise InputError(f"samples cannot be {samples:,}. Give at most {MAX_SAMPLES:,}.")
    if temperature is not None and not 0 < temperature < math.inf:
        raise InputError(f"temperature cannot be {temperature}. Forks must vary: give more than 0.")
    if min_score is not None and not 0.001 <= min_score <= 1:
        raise InputError(f"min_score cannot be {min_score}. Give a score from 0.001 to 1.")
    settings = Settings(
        samples=samples,
        temperature=temperature,
        min_score=min_score,
        tasks=task or (),
        limit=limit,
        rubric=rubric,
        judge=judge,
        renamed=Renamed(model or (), user, tools, trust),
    )
    inquiry = Inquiry(run, settings)
    with confinement(not no_sandbox), on_ray(ray):
        work = inquiry.conduct(concurrency, Budget(budget_tokens), Progress())
        # The code in a run of one's own is trusted without the flag.
        _, stopped = until_stopped(lambda: run_loop(work, (), trust=True))
    results = Results(inquiry)
    if json:
        print_json(results.to_dict(), results.notes())
    else:
        print_page(results.page())
    if stopped:
        notify(stopped)
    return Exit.INCOMPLETE if stopped or inquiry.unfinished else Exit.DONE
