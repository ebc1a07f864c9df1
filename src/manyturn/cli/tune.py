"""`manyturn tune`."""

import os
import shlex
from pathlib import Path

from manyturn.cli.output import Exit, notify, print_json, print_page, until_stopped
from manyturn.core.text import printable


def tune(
    tasks: str,
    /,
    *,
    model: str,
    out: Path,
    context: list[str] | None = None,
    protocol: str | None = None,
    user: str | None = None,
    tools: str | None = None,
    scorer: str | None = None,
    repeats: int = 1,
    limit: int | None = None,
    seed: int = 0,
    concurrency: int = 32,
    temperature: float | None = None,
    max_tokens: int | None = None,
    budget_tokens: int | None = None,
    ray: str | None = None,
    trust: bool = False,
    no_sandbox: bool = False,
    json: bool = False,
) -> Exit:
    """Find the context strategy that works for your model and tasks.

    Strategies race on half of the tasks, and the winner must beat none on the other half.
    The same command again resumes.

    Args:
        tasks: A task file, a generated family (recall:n=100) or a suite. See: manyturn list tasks
        model: Such as openai:gpt-4o-mini, openai:NAME@URL, hf:NAME or py:app.py:chat.
        out: The file that keeps the run.
        context: A strategy to race, in place of the usual ones. Repeatable.
        protocol: How tasks are put to the model; by default the tasks' own, else sharded.
        user: A model that plays the user, in place of a script.
        tools: Tools for the model, such as py:tools.py:TOOLS or mcp:COMMAND. Chain with +.
        scorer: A scorer for all tasks, in place of their own.
        repeats: Episodes for each task and strategy.
        limit: Use only the first so many tasks.
        seed: Decides every sample, and which tasks are kept from the race.
        concurrency: Conversations at once.
        temperature: By default the server's own, or 1 for hf: models.
        max_tokens: The cap on each reply. By default the server's own, or 1000 for hf: models.
        budget_tokens: Use as many tasks and strategies as so many tokens allow.
        ray: Play on a Ray cluster: its head's HOST:PORT, auto, or local to start one here.
        trust: Allow the task file to name code to run.
        no_sandbox: Run the code that a model writes unconfined, with all your rights.
        json: Print the result as JSON.
    """
    import asyncio

    from manyturn.analysis import tune as tuning
    from manyturn.analysis.report import analyse
    from manyturn.analysis.standings import Standings
    from manyturn.runs.cluster import on_ray
    from manyturn.runs.settings import check_counts, sampling
    from manyturn.runs.taskset import load_tasks
    from manyturn.sandbox.permission import confinement

    check_counts(repeats=repeats, limit=limit, concurrency=concurrency, budget_tokens=budget_tokens)
    options = sampling(temperature, max_tokens, seed)
    settings = tuning.Settings(
        out, protocol, options, repeats, concurrency, budget_tokens, user, tools
    )

    def work() -> Standings:
        task_set = load_tasks(tasks, scorer=scorer, limit=limit, trust=trust)
        return asyncio.run(tuning.tune(task_set, model, context or (), settings, notify))

    with confinement(not no_sandbox), on_ray(ray):
        standings, stopped = until_stopped(work)
    if standings is None:
        if json and out.exists():
            undecided: dict[str, object] = {"contrasts": [], "best": None, "harmful": None}
            print_json(analyse(out).to_dict() | undecided | {"pareto": [], "left_out": {}})
        notify(stopped)
        return Exit.INCOMPLETE
    command = printable(serve_command(model, standings.best))
    if json:
        print_json(standings.to_dict(), standings.caveats)
        notify(command)
    else:
        print_page(standings.page)
        print(f"\nTo serve the model that way:\n  {command}")
    return Exit.DONE if standings.complete else Exit.INCOMPLETE


def serve_command(model: str, context: str) -> str:
    """The command that deploys a strategy, quoted for this system's shell."""
    from subprocess import list2cmdline

    words = ["manyturn", "serve", "--model", model, "--context", context]
    return list2cmdline(words) if os.name == "nt" else shlex.join(words)
