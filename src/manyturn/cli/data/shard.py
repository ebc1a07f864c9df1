"""`manyturn data shard`."""

from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from manyturn.cli.output import Exit, notify, print_json, until_stopped, write_file
from manyturn.core.text import printable

if TYPE_CHECKING:
    from manyturn.data.sharding.job import Sharding


def shard(
    tasks: str,
    /,
    *,
    out: Path,
    model: str | None = None,
    check: str | None = None,
    decoys: bool = False,
    scorer: str | None = None,
    repeats: int = 1,
    limit: int | None = None,
    seed: int = 0,
    concurrency: int = 32,
    temperature: float = 0.0,
    max_tokens: int | None = None,
    budget_tokens: int | None = None,
    trust: bool = False,
    no_sandbox: bool = False,
    json: bool = False,
) -> Exit:
    """Turn single-turn tasks into tasks of several turns, and verify that nothing is lost.

    Calls to models are kept in runs beside the output, so the same command again resumes.

    Args:
        tasks: A task file or a suite.
        out: The task file to write, as JSON Lines or JSON.
        model: Segments and rephrases each prompt. Without it, sentences are used, question first.
        check: A model that plays full and concat; a task must keep 80% of its score.
        decoys: Add what revise and retract need, where the answer to it can be known.
        scorer: A scorer for all tasks, in place of their own.
        repeats: Episodes of the check for each task and protocol. Raise the temperature with it.
        limit: Use only the first so many tasks.
        seed: Decides every sample, and the decoys.
        concurrency: Conversations at once.
        temperature: For both models.
        max_tokens: The cap on each reply. By default the server's own, or 1000 for hf: models.
        budget_tokens: Stop once this command has spent so many tokens.
        trust: Allow the task file to name code to run.
        no_sandbox: Run the code that a model writes unconfined, with all your rights.
        json: Print the counts as JSON.
    """
    from manyturn.cli.loop import run_loop
    from manyturn.data.inputs import refuse_overwriting, ungraded_tasks
    from manyturn.data.sharding.job import Sharding
    from manyturn.data.sharding.stages import Stages
    from manyturn.runs.budget import Budget
    from manyturn.runs.named_models import model_loader
    from manyturn.runs.settings import check_counts, sampling
    from manyturn.runs.taskset import load_tasks
    from manyturn.sandbox.permission import confinement
    from manyturn.tasks.writing import check_task_file, task_lines

    check_counts(repeats=repeats, limit=limit, concurrency=concurrency, budget_tokens=budget_tokens)
    options = sampling(temperature, max_tokens, seed)
    check_task_file(out)
    refuse_overwriting(out, [tasks])
    stages = Stages(out, options, repeats, concurrency, Budget(budget_tokens))
    job = Sharding([], stages)

    async def work() -> None:
        async with AsyncExitStack() as stack:
            stack.enter_context(confinement(not no_sandbox))
            if check or scorer:
                graded = load_tasks(tasks, scorer=scorer, limit=limit, trust=trust)
                job.tasks = list(graded.by_version.values())
            else:
                job.tasks = ungraded_tasks(tasks)[:limit]
            load = model_loader(stack)
            writer, checker = (load(spec) if spec else None for spec in (model, check))
            await job.run(writer, checker, add_decoys=decoys)

    specs = [tasks, model, check, scorer]
    _, stopped = until_stopped(lambda: run_loop(work(), specs, trust=trust))
    if job.kept:
        write_file(out, task_lines(job.kept, out), source=Path(tasks))
    if json:
        print_json(job.to_dict())
    else:
        print(printable("\n".join(_in_words(job, with_decoys=decoys))))
    for note in filter(None, [*_notes(job, model, check, with_decoys=decoys), stopped]):
        notify(note)
    if stopped or job.unfinished:
        return Exit.INCOMPLETE
    return Exit.DONE if job.kept else Exit.GATE_FAILED


def _in_words(job: "Sharding", *, with_decoys: bool) -> Iterator[str]:
    counts = job.to_dict()
    each = f", with {counts['shards'] / counts['kept']:.1f} shards a task" if job.kept else ""
    yield f"Kept: {counts['kept']:,} of {counts['tasks']:,} tasks{each}"
    yield from job.rejections.lines()
    if job.unfinished:
        yield f"Unfinished: {job.unfinished:,}, which the same command tries again"
    if check := counts["check"]:
        yield "Check of {tasks:,} tasks: full {full:.0%}, concat {concat:.0%}".format(**check)
    if check and check["unverified"]:
        yield f"  {check['unverified']:,} scored nothing in full, so it says nothing of them"
    if with_decoys and job.kept:
        yield (
            "Tasks with decoys: {revise:,} for revise ({model_labelled:,} model-labelled), "
            "{retract:,} for retract"
        ).format(**counts["decoys"])


def _notes(
    job: "Sharding", model: str | None, check: str | None, *, with_decoys: bool
) -> Iterator[str]:
    if not job.kept:
        yield f"Nothing was written to {job.stages.out}."
    if job.rejections.counts["single"] and not model:
        yield "Note: The rule cannot split a single sentence or a block of code. Try --model."
    if with_decoys and not check and job.to_dict()["decoys"]["revise"] < len(job.kept):
        yield (
            "Note: No rule can tell the answer after a fact has changed, unless a shard states it. "
            "For numeric answers, the model of --check can label decoys for revise."
        )
