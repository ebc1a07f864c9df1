"""`manyturn eval`."""

from pathlib import Path
from typing import Any

from manyturn.cli.output import Exit, notify, print_analysis, until_stopped


def evaluate(
    tasks: str,
    /,
    *,
    model: list[str],
    out: Path,
    protocol: list[str] | None = None,
    context: list[str] | None = None,
    user: str | None = None,
    tools: str | None = None,
    speak: list[str] | None = None,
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
    """Run tasks in one message and over several turns, and report the difference.

    The same command again resumes the run; more repeats, tasks or arms extend it.

    Args:
        tasks: A task file, a generated family (recall:n=100), a suite, or a run to replay.
            See: manyturn list tasks
        model: Such as openai:gpt-4o-mini, openai:NAME@URL, hf:NAME or py:app.py:chat. Repeatable.
        out: The file that keeps the run.
        protocol: How tasks are put to the model; full and sharded by default. Repeatable.
        context: A context strategy in front of the model; none by default. Repeatable.
        user: A model that plays the user, in place of a script.
        tools: Tools for the model, such as py:tools.py:TOOLS or mcp:COMMAND. Chain with +.
        speak: A voice for the user's turns, such as espeak or piper; none for text. Repeatable.
        scorer: A scorer for all tasks, in place of their own.
        repeats: Episodes for each task and arm.
        limit: Use only the first so many tasks.
        seed: Decides every sample and every random choice of a protocol.
        concurrency: Conversations at once.
        temperature: By default the server's own, or 1 for hf: models.
        max_tokens: The cap on each reply. By default the server's own, or 1000 for hf: models.
        budget_tokens: Stop once this command has spent so many tokens.
        ray: Play on a Ray cluster: its head's HOST:PORT, auto, or local to start one here.
        trust: Allow the task file to name code to run.
        no_sandbox: Run the code that a model writes unconfined, with all your rights.
        json: Print the report as JSON.
    """
    return play_and_report(
        tasks,
        model,
        out=out,
        as_json=json,
        protocols=protocol or (),
        contexts=context or (),
        user=user,
        tools=tools,
        speak=speak or (),
        scorer=scorer,
        repeats=repeats,
        limit=limit,
        seed=seed,
        concurrency=concurrency,
        temperature=temperature,
        max_tokens=max_tokens,
        budget_tokens=budget_tokens,
        ray=ray,
        trust=trust,
        sandbox=not no_sandbox,
    )


def play_and_report(*arguments: Any, out: Path, as_json: bool = False, **settings: Any) -> Exit:
    """Evaluate, then print the report however the run ended, unless it stopped with nothing."""
    from manyturn import api
    from manyturn.analysis.report import analyse
    from manyturn.cli.loop import run_loop

    work = api.aevaluate(*arguments, out=out, **settings)
    specs, trust = [*arguments, *settings.values()], settings.get("trust", False)
    _, stopped = until_stopped(lambda: run_loop(work, specs, trust=trust))
    try:
        if stopped and not out.exists():
            return Exit.INCOMPLETE
        analysis = analyse(out)
        if as_json or not stopped or any(arm.ran for arm in analysis.arms):
            print_analysis(analysis, as_json=as_json)
    finally:
        if stopped:
            notify(stopped)
    return Exit.DONE if analysis.complete and not stopped else Exit.INCOMPLETE
