"""`manyturn train`."""

import contextlib
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from manyturn.cli.output import Exit, notify, print_analysis, print_page
from manyturn.core.errors import FatalError
from manyturn.core.text import printable

if TYPE_CHECKING:
    from manyturn.training.recipe import Recipe


def train(
    recipe: str,
    /,
    *,
    out: Path,
    settings: Annotated[list[str] | None, Parameter(name="--set")] = None,
    ray: str | None = None,
    trust: bool = False,
    no_sandbox: bool = False,
    json: bool = False,
) -> Exit:
    """Train a model on conversations, and report what changed on held-out tasks or data.

    The same command again resumes from the last checkpoint.

    Args:
        recipe: A TOML file, or a built-in name such as sft or grpo. See: manyturn list recipes
        out: The folder for the trained model, its checkpoints, metrics and runs.
        settings: Set a key of the recipe, as in steps=20 or lora.rank=8. Repeatable.
        ray: Play on a Ray cluster: its head's HOST:PORT, auto, or local to start one here.
        trust: Allow the recipe and its task files to name code to run.
        no_sandbox: Run the code that a model writes unconfined, with all your rights.
        json: Print the held-out report as JSON.
    """
    import asyncio

    from manyturn import api
    from manyturn.training.recipe_file import load_recipe, parse_settings

    try:
        # What the user's own code prints must not end up inside the JSON.
        with contextlib.redirect_stdout(sys.stderr):
            checked = load_recipe(recipe, parse_settings(settings or []), trust=trust)
            work = api.run_recipe(checked, out, ray=ray, trust=trust, sandbox=not no_sandbox)
            run = asyncio.run(work)
    except FatalError as error:
        notify(f"Stopped: {error}")
        return Exit.INCOMPLETE
    except KeyboardInterrupt:
        notify("Interrupted. The same command resumes from the last checkpoint.")
        return Exit.INCOMPLETE
    return Exit.DONE if run is None else _report(run, out, checked, as_json=json)


def _report(run: Path, out: Path, recipe: "Recipe", *, as_json: bool) -> Exit:
    from manyturn.analysis.held_out import held_out_sentence
    from manyturn.analysis.report import analyse

    analysis, on_examples = analyse(run), held_out_sentence(run)
    export = shlex.join(["manyturn", "export", str(out / run.name)])
    next_steps = "" if on_examples else f"To read the conversations: {export}\n"
    next_steps += f"To use the model: {shlex.join(_using(out, recipe))}"
    headline = on_examples or analysis.headline
    if as_json:
        print_analysis(analysis, as_json=True)
        notify(f"{headline}\n{next_steps}")
    elif on_examples:  # The tables are of conversations, and none was played.
        print(f"{printable(headline)}\n\n{printable(next_steps)}")
    else:
        # A conversation would push the result off the screen.
        print_page(replace(analysis.page, example=()))
        print(f"\n{printable(next_steps)}")
    return Exit.DONE if analysis.complete else Exit.INCOMPLETE


def _using(out: Path, recipe: "Recipe") -> list[str]:
    model = f"hf:[{out}]" if "," in str(out) else f"hf:{out}"
    if recipe.examples.side == "user":
        evaluate = ["manyturn", "eval", "TASKS", "--model", "MODEL", "--out", "RUN"]
        return [*evaluate, "--protocol", "converse", "--user", model]
    context = [] if recipe.context == "none" else ["--context", recipe.context]
    return ["manyturn", "serve", "--model", model, *context]
