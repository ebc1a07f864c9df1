"""`manyturn demo`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from manyturn.cli.evaluate import play_and_report
from manyturn.cli.output import Exit, console, notify, until_stopped
from manyturn.core.text import printable

if TYPE_CHECKING:
    from manyturn.core.tasks import Task

MODEL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
MAX_TOKENS = 40
_FAMILIES = ("shopping", "booking")
_TASKS_A_FAMILY = 16
_FIX = "focus"


def demo(*, model: str = MODEL, out: Path | None = None) -> Exit:
    """Watch a small local model get lost over several turns, then fix it. Needs no key.

    Args:
        model: Another model to try.
        out: Keep the run in this file.
    """
    from manyturn import api

    _say(
        f"Asking {model} for shopping lists and hotel bookings: each in one message, and then "
        "with the same facts spread over turns. Every reply is generated now, greedily and in at "
        f"most {MAX_TOKENS} tokens. These tasks were chosen to be within a small model's reach, so "
        "the size of the gap says nothing about your own.\n"
    )
    tasks = demo_tasks(_TASKS_A_FAMILY)
    with tempfile.TemporaryDirectory() as folder:
        run = out or Path(folder) / "demo.db"
        status = play_and_report(
            tasks, model, out=run, temperature=0, max_tokens=MAX_TOKENS, concurrency=2 * len(tasks)
        )
        if status != Exit.DONE:
            return status
        _say(
            f"\nNow the fix: the same conversations through the strategy {_FIX}, which gathers "
            "the facts into the last request and drops the replies that the user ignored.\n"
        )
        _, stopped = until_stopped(
            lambda: api.evaluate(
                tasks,
                model,
                out=run,
                protocols=["sharded"],
                contexts=[_FIX],
                temperature=0,
                max_tokens=MAX_TOKENS,
            )
        )
        if stopped:
            notify(stopped)
            return Exit.INCOMPLETE
        status = _show_fix(run, model, _FIX)
    _say(
        "\nWith your own tasks and model:\n"
        "  manyturn eval tasks.csv --model openai:MODEL@URL --out run.db\n"
        "  manyturn tune tasks.csv --model openai:MODEL@URL --out tune.db\n"
        "  manyturn serve --model openai:MODEL@URL"
    )
    return status


def demo_tasks(count: int, split: str = "test") -> list["Task"]:
    """So many easy tasks of each family."""
    from manyturn.runs.taskset import load_tasks

    sets = (load_tasks(f"{family}:n={count},level=easy,split={split}") for family in _FAMILIES)
    return [task for each in sets for task in each.by_version.values()]


def _show_fix(run: Path, model: str, context: str) -> Exit:
    from manyturn.analysis.phrases import contrast_sentence
    from manyturn.analysis.report import analyse

    findings = analyse(run)
    for contrast in findings.contrasts:
        a, b = (findings.arms[index].arm for index in (contrast.a, contrast.b))
        if (a.context, b.context, b.model) == ("none", context, model.strip()):
            subject = "Over several turns, the model"
            _say(contrast_sentence(contrast, subject, "without it", f"with {context}"), "bold")
    return Exit.DONE if findings.complete else Exit.INCOMPLETE


def _say(text: str, style: str = "") -> None:
    console().print(printable(text), style=style, markup=False, highlight=False)
