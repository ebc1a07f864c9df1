"""`manyturn check`."""

import contextlib
import sys

from manyturn.cli.output import Exit, print_json
from manyturn.core.errors import FatalError, ModelError
from manyturn.core.text import printable


def check(
    tasks: str,
    /,
    *,
    protocol: list[str] | None = None,
    user: str | None = None,
    tools: str | None = None,
    model: str | None = None,
    limit: int = 3,
    side_effects: bool = False,
    trust: bool = False,
    no_sandbox: bool = False,
    json: bool = False,
) -> Exit:
    """Check that an environment repeats, forks, ends, and frees what it holds.

    Args:
        tasks: As for eval: your own Env (py:env.py:MyEnv), a built-in one, or a task file.
        protocol: The protocol to check; by default those that eval would play. Repeatable.
        user: A model that plays the user, in place of a script.
        tools: Tools for the model, such as py:tools.py:TOOLS or mcp:COMMAND.
        model: Plays each task once. By default the replies are arbitrary, and only a judge costs.
        limit: Check the first so many tasks.
        side_effects: Allow calls, many times over, to tools that are not declared replayable.
        trust: Allow the task file to name code to run.
        no_sandbox: Run the code that a model writes unconfined, with all your rights.
        json: Print JSON.
    """
    import asyncio

    from manyturn.runs.checking import Checked, check_protocols
    from manyturn.runs.settings import check_counts
    from manyturn.runs.taskset import load_tasks
    from manyturn.sandbox.permission import confinement

    check_counts(limit=limit)
    results = sys.stdout

    async def work() -> list[Checked]:
        found = []
        chosen = load_tasks(tasks, limit=limit, trust=trust, protocols=protocol or ())
        async for checked in check_protocols(
            chosen, protocol or (), model=model, user=user, tools=tools, side_effects=side_effects
        ):
            found.append(checked)
            if not json:
                print(printable("\n  ".join(checked.lines())), file=results, flush=True)
        return found

    # What the user's own code prints is not a result.
    with confinement(not no_sandbox), contextlib.redirect_stdout(sys.stderr):
        try:
            found = asyncio.run(work())
        except ModelError as error:
            raise FatalError(str(error)) from error
    if json:
        print_json({"protocols": [checked.to_dict() for checked in found]})
    return Exit.GATE_FAILED if any(checked.failures for checked in found) else Exit.DONE
