"""`manyturn data pairs`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from manyturn.cli.data.sifting import refuse_unused, report
from manyturn.cli.output import Exit, notify, until_stopped
from manyturn.core.errors import InputError

_ONLY_FOR = {
    **dict.fromkeys(("model", "user", "tools", "samples"), ("turns", "segments")),
    **dict.fromkeys(("turn", "continuations"), ("turns",)),
    "judge": ("segments",),
}


def pairs(
    run: Path,
    /,
    *,
    out: Path,
    kind: Annotated[
        Literal["episodes", "turns", "segments"], Parameter(name="--from")
    ] = "episodes",
    judge: str | None = None,
    samples: int | None = None,
    continuations: int | None = None,
    turn: int | None = None,
    model: list[str] | None = None,
    user: str | None = None,
    tools: str | None = None,
    limit: int | None = None,
    concurrency: int = 32,
    budget_tokens: int | None = None,
    trust: bool = False,
    no_sandbox: bool = False,
    json: bool = False,
) -> Exit:
    """Make preference pairs from a run, for manyturn train or export --format preference.

    The same command again resumes, and pays for nothing twice.

    Args:
        run: A run with scores. It is only read.
        out: The run that keeps the pairs.
        kind: Whole episodes, forks at one turn, or segments that a judge picks.
        judge: For segments: the model that finds the faulty turn and the end of the segment.
        samples: Forks of each episode; 4 for turns and 5 for segments by default.
        continuations: For turns: how many ways the rest is played after each reply; 2 by default.
        turn: For turns: the reply to fork, from 1, or the last. By default one is drawn.
        model: The run's own model, named again in place of --trust. Repeatable.
        user: The run's own simulated user, named again.
        tools: The run's own tools, named again.
        limit: Try only so many pairs.
        concurrency: Conversations at once.
        budget_tokens: Stop once this command has spent so many tokens.
        trust: Allow the run to name code to run, and addresses to contact.
        no_sandbox: Run the code that a model writes unconfined, with all your rights.
        json: Print the counts as JSON.
    """
    from manyturn.cli.loop import run_loop
    from manyturn.data.pairing import forked, whole
    from manyturn.data.sifting import Pace, Tally
    from manyturn.runs.budget import Budget
    from manyturn.runs.rebuilding import Renamed
    from manyturn.runs.settings import check_counts
    from manyturn.sandbox.permission import confinement

    counts = {"samples": samples, "continuations": continuations, "turn": turn}
    check_counts(**counts, limit=limit, concurrency=concurrency, budget_tokens=budget_tokens)
    specs = {"model": model, "user": user, "tools": tools, "judge": judge}
    refuse_unused({**counts, **specs}, kind, _ONLY_FOR)
    if kind == "segments" and not judge:
        raise InputError("Segments need a model to find the faulty turn. Add --judge MODEL.")
    pace = Pace(concurrency, Budget(budget_tokens))
    if kind == "episodes":
        tally = Tally(whole.CHECKS)
        _, stopped = until_stopped(lambda: whole.pair_episodes(run, out, limit, tally))
        if not (tally.tried or stopped):
            notify("Note: No task has two episodes in one protocol. Add --repeats, or try turns.")
    else:
        tally = Tally(forked.SEGMENT_CHECKS if judge else forked.TURN_CHECKS)
        how = forked.Forking(
            samples=samples or (5 if judge else 4),
            continuations=continuations or 2,
            turn=turn,
            judge=judge,
            limit=limit,
            renamed=Renamed(model or (), user, tools, trust),
        )
        work = forked.pair_forks(run, out, how, pace, tally)
        with confinement(not no_sandbox):
            _, stopped = until_stopped(lambda: run_loop(work, [how], trust=trust))
    return report({"pairs": tally}, pace.budget.spent_tokens, stopped, as_json=json)
