"""The entry points for Python programs. The command line calls these too."""

import asyncio
import concurrent.futures
import contextlib
import os
import sys
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from manyturn.analysis.report import Report, analyse
from manyturn.context.resources import Resources
from manyturn.core.episodes import Episode
from manyturn.core.errors import need_extra
from manyturn.core.text import printable
from manyturn.envs.toolset import Toolset, ToolSource
from manyturn.runs import database
from manyturn.runs.budget import Budget
from manyturn.runs.cluster import on_ray
from manyturn.runs.named_models import ModelSource, model_loader
from manyturn.runs.ownership import note_own
from manyturn.runs.plan import make_plan
from manyturn.runs.progress import Progress
from manyturn.runs.reader import read_episodes
from manyturn.runs.replaying import with_logged_arms
from manyturn.runs.runner import run_plan
from manyturn.runs.settings import check_counts, sampling
from manyturn.runs.store import open_store
from manyturn.runs.taskset import TaskSource, load_tasks
from manyturn.sandbox.permission import confinement

if TYPE_CHECKING:
    from manyturn.training.recipe import Recipe

P = ParamSpec("P")
T = TypeVar("T")


class Run:
    """A stored run. It holds no open file, and shows what is there at the time of each call."""

    path: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()

    def report(self) -> Report:
        """Scores, intervals and paired contrasts."""
        return Report(analyse(self.path))

    def episodes(self) -> Iterator[Episode]:
        """Every episode that ran, scored or in error, one at a time."""
        return read_episodes(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def open_run(path: str | os.PathLike[str]) -> Run:
    """Open a run that `evaluate` or `manyturn eval` made."""
    with database.reading(Path(path)):
        return Run(path)


async def aevaluate(
    tasks: TaskSource,
    model: ModelSource | Sequence[ModelSource],
    *,
    out: str | os.PathLike[str],
    protocols: Sequence[str] = (),
    contexts: Sequence[str] = (),
    user: ModelSource | None = None,
    tools: ToolSource | None = None,
    speak: str | Sequence[str] = (),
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
    sandbox: bool = True,
    progress: bool = True,
) -> Run:
    """Play every task under each model, protocol and context, and keep the episodes in `out`.

    Calling it again resumes or extends the run. An episode that fails is recorded; what stops
    the whole run (a wrong key, a spent budget) raises `FatalError`, with all that was done saved.
    `ray` is a cluster to play on: its head's `HOST:PORT`, `auto`, or `local` to start one.
    """
    check_counts(repeats=repeats, limit=limit, concurrency=concurrency, budget_tokens=budget_tokens)
    options = sampling(temperature, max_tokens, seed)
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(confinement(sandbox))
        stack.enter_context(on_ray(ray))
        task_set = load_tasks(
            tasks, scorer=scorer, limit=limit, trust=trust, protocols=_listed(protocols)
        )
        await (toolset := Toolset(tools)).check(task_set.by_version.values())
        adopt = model_loader(stack)
        models = [adopt(source) for source in _listed(model)]
        stack.push_async_callback((resources := Resources()).close)
        plan = make_plan(
            *(task_set, models, _listed(protocols), _listed(contexts), options, repeats, resources),
            user=None if user is None else adopt(user),
            tools=toolset,
            voices=_listed(speak),
        )
        plan = with_logged_arms(plan, Path(out))
        with open_store(Path(out)) as store:
            note_own(Path(out), plan)
            store.note_other_tasks(task_set.source, task_set.source_ids)
            await run_plan(
                plan,
                store,
                concurrency=concurrency,
                budget=Budget(budget_tokens),
                progress=Progress(visible=progress),
            )
    return Run(out)


async def atrain(
    recipe: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    ray: str | None = None,
    trust: bool = False,
    sandbox: bool = True,
    progress: bool = True,
) -> Run:
    """Train a model into the folder `out`, and return the held-out run of before and after.

    `recipe` is a TOML file, a built-in name or a mapping, and `settings` replace its values by
    dotted key. Calling it again resumes. Under a launcher every process gets the same run, which
    is whole once the first process has returned.
    """
    from manyturn.analysis.held_out import held_out_sentence
    from manyturn.runs.training_folder import RESULT
    from manyturn.training.recipe_file import load_recipe

    checked = load_recipe(recipe, settings, trust=trust)
    run = await run_recipe(
        checked, Path(out), ray=ray, trust=trust, sandbox=sandbox, progress=progress
    )
    if run and progress:
        print(printable(held_out_sentence(run) or analyse(run).headline), file=sys.stderr)
    return Run(run or Path(out, RESULT))


async def run_recipe(
    recipe: "Recipe",
    out: Path,
    *,
    trust: bool,
    sandbox: bool,
    ray: str | None = None,
    progress: bool = True,
) -> Path | None:
    """Train by a checked recipe. Of several processes, only the first gets the held-out run."""
    need_extra("Training", "train", "torch", "transformers", "peft", "accelerate")

    from manyturn.training import trainer

    with confinement(sandbox), on_ray(ray):
        return await trainer.train(recipe, out, trust=trust, progress=progress)


def _blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The same function for callers that do not await, even inside a loop such as a notebook's."""

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        work = function(*args, **kwargs)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            return _run_in_thread(work)
        return asyncio.run(work)

    call.__name__ = call.__qualname__ = function.__name__.removeprefix("a")
    call.__doc__ = function.__doc__
    call.__wrapped__ = function  # type: ignore[attr-defined]
    return call


def _run_in_thread(work: Coroutine[Any, Any, T]) -> T:
    started: concurrent.futures.Future[asyncio.Task[T]] = concurrent.futures.Future()

    async def main() -> T:
        started.set_result(task := asyncio.create_task(work))
        return await task

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        result = pool.submit(asyncio.run, main())
        try:
            return result.result()
        except KeyboardInterrupt:
            task = started.result()
            task.get_loop().call_soon_threadsafe(task.cancel)
            raise


evaluate = _blocking(aevaluate)
train = _blocking(atrain)


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
