"""The command line. Commands import the library when they run, so that `--help` is quick."""

import contextlib
import errno
import gc
import logging
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, MissingArgumentError, Parameter, UnusedCliTokensError

import manyturn
from manyturn.cli.blame import blame
from manyturn.cli.check import check
from manyturn.cli.compare import compare
from manyturn.cli.data import data
from manyturn.cli.demo import demo
from manyturn.cli.evaluate import evaluate
from manyturn.cli.export import export
from manyturn.cli.guard import guard
from manyturn.cli.importing import import_logs
from manyturn.cli.judge import judge
from manyturn.cli.listing import list_parts
from manyturn.cli.output import Exit, NoticeHandler, notify, stdout_reserved
from manyturn.cli.report import report
from manyturn.cli.serve import serve
from manyturn.cli.train import train
from manyturn.cli.tune import tune
from manyturn.cli.view import view
from manyturn.core.errors import FatalError, ManyturnError

app = App(
    name="manyturn",
    help="Measure and fix what a language model loses when a request is spread over many turns.",
    help_format="plaintext",
    version=lambda: manyturn.__version__,
    default_parameter=Parameter(negative=(), consume_multiple=False),
    result_action="return_value",
)
_COMMANDS = {
    "demo": demo,
    "eval": evaluate,
    "report": report,
    "view": view,
    "compare": compare,
    "blame": blame,
    "import": import_logs,
    "export": export,
    "judge": judge,
    "guard": guard,
    "tune": tune,
    "serve": serve,
    "train": train,
    "check": check,
    "list": list_parts,
}
for position, (name, command) in enumerate(_COMMANDS.items()):
    app.command(command, name=name, sort_key=position)  # type: ignore[call-overload]
data.sort_key = len(_COMMANDS)
app.command(data)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    log, handler = logging.getLogger("manyturn"), NoticeHandler()
    log.addHandler(handler)
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        status: int = command(*bound.args, **bound.kwargs) or Exit.DONE
        sys.stdout.flush()
        return status
    except CycloptsError as error:
        asking = " ".join([*(error.command_chain or ()), "--help"])
        notify(f"Error: {_misuse(error, arguments)} See: manyturn {asking}")
        return Exit.BAD_INPUT
    except ManyturnError as error:
        notify(f"Error: {error}")
        return Exit.INCOMPLETE if isinstance(error, FatalError) else Exit.BAD_INPUT
    except KeyboardInterrupt:
        notify("Interrupted.")
        return Exit.INCOMPLETE
    except BrokenPipeError:  # The reader has had enough, as `head` does.
        _discard_output()
        return Exit.DONE
    except OSError as error:  # As when the output is sent to a file.
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _discard_output()
        notify(
            f"Error: Cannot write {error.filename or 'the output'}: {error.strerror}. "
            "Free some disk space and run the command again."
        )
        return Exit.INCOMPLETE
    finally:
        log.removeHandler(handler)


def _misuse(error: CycloptsError, arguments: Sequence[str]) -> str:
    """The parser's words, but where they would mislead."""
    error.verbose = False
    if isinstance(error, UnusedCliTokensError):
        return (
            f"Did not expect {' '.join(error.unused_tokens or ())!r}. "
            "Give each value its own flag, and put quotes around one that holds spaces."
        )
    missing = error.argument if isinstance(error, MissingArgumentError) else None
    if missing is not None and missing.name not in arguments:
        return str(error).replace("requires an argument", "is missing")
    return str(error)


def _discard_output() -> None:
    """Or the interpreter tries to write what is left once more as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main() -> None:
    """The `manyturn` program."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    # Calls in flight and a report's rows are many and form few cycles, so look for those seldom.
    gc.set_threshold(50_000)
    # numpy's threads would spin for a third of a second after it loads, with nothing to do.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    with stdout_reserved() if "--json" in sys.argv else contextlib.nullcontext():
        status = run(sys.argv[1:])
    gc.freeze()  # Or the interpreter searches all that was imported once more as it exits.
    sys.exit(status)
