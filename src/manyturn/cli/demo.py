"""`manyturn demo`."""

import tempfile
from pathlib import Path

from manyturn.cli.evaluate import play_and_report
from manyturn.cli.output import Exit, console

MODEL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
FAMILIES = ("shopping:n=24,level=easy", "booking:n=24,level=easy")
MAX_TOKENS = 40


def demo(*, model: str = MODEL, out: Path | None = None) -> Exit:
    """Watch a small local model get lost over several turns. Needs no key.

    Args:
        model: Another model to try.
        out: Keep the run in this file.
    """
    from manyturn.runs.taskset import load_tasks

    screen = console()
    screen.print(
        f"Asking {model} for shopping lists and hotel bookings: each in one message, and then "
        "with the same facts spread over turns. Every reply is generated now, greedily and in at "
        f"most {MAX_TOKENS} tokens. These tasks were chosen to be within a small model's reach, so "
        "the size of the gap says nothing about your own.\n",
        markup=False,
        highlight=False,
    )
    tasks = [task for family in FAMILIES for task in load_tasks(family).by_version.values()]
    with tempfile.TemporaryDirectory() as folder:
        status = play_and_report(
            tasks,
            model,
            out=out or Path(folder) / "demo.db",
            temperature=0,
            max_tokens=MAX_TOKENS,
            concurrency=2 * len(tasks),
        )
    screen.print(
        "\nNow with your own tasks and your own endpoint:\n"
        "  manyturn eval tasks.csv --model openai:MODEL@http://localhost:8000/v1 --out run.db",
        markup=False,
        highlight=False,
    )
    return status
