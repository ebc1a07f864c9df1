"""`manyturn guard`."""

from pathlib import Path

from manyturn.cli.output import Exit, notify, print_json, print_page, until_stopped


def guard(
    conversations: Path,
    /,
    *,
    context: str,
    against: Path | None = None,
    out: Path = Path("guard.db"),
    concurrency: int = 32,
    budget_tokens: int | None = None,
    json: bool = False,
) -> Exit:
    """Run a guard over recorded conversations, and see what it would have flagged.

    Args:
        conversations: A run, or a log that import reads.
        context: The guard, such as guard:policy=policy.txt,model=openai:gpt-4o-mini.
        against: A file of labels, with an id and a label or a turn. Only these are checked.
        out: Where the guard's answers are kept, so that the same command resumes.
        concurrency: Conversations at once.
        budget_tokens: Stop after spending this many tokens.
        json: Print JSON.
    """
    from manyturn.analysis.guarding.figures import trial_figures, trial_notes, trial_page
    from manyturn.analysis.guarding.trial import plan_trial, run_trial
    from manyturn.cli.loop import run_loop
    from manyturn.runs.budget import Budget
    from manyturn.runs.progress import Progress
    from manyturn.runs.settings import check_counts

    check_counts(concurrency=concurrency, budget_tokens=budget_tokens)
    trial = plan_trial(conversations, context, against)
    budget = Budget(budget_tokens)
    work = run_trial(
        trial, context, out, concurrency=concurrency, budget=budget, progress=Progress()
    )
    _, stopped = until_stopped(lambda: run_loop(work, [context]))
    figures = trial_figures(trial)
    if json:
        print_json(figures, trial_notes(figures))
    else:
        print_page(trial_page(figures))
    if stopped:
        notify(stopped)
    return Exit.INCOMPLETE if figures["errors"] or figures["not_run"] else Exit.DONE
