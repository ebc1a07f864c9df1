"""The first process in a sandbox. It starts a program under limits, and ends all that is left.

Standard input is a lifeline, which closes when manyturn lets go of it or dies. Standard output
is a socket for the program's messages.
"""

import _thread
import contextlib
import importlib
import json
import os
import resource
import signal
import site
import sys

from .channel import Channel

ENDED, OUT_OF_TIME = 100, 101
"""The exit statuses that speak of the program. Any other is a failure of the sandbox."""

_PR_SET_DUMPABLE = 4


def main() -> None:
    settings = json.loads(sys.argv.pop())
    sys.path[:] = [*sys.path[1:], *settings["packages"]]
    program = importlib.import_module(f"{__package__}.{settings['program']}")
    # The first process of a namespace gets only the signals that it handles.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if settings["confined"]:
        _shield()
    if worker := os.fork():
        _thread.start_new_thread(_watch_lifeline, ())
        while (ended := os.wait())[0] != worker:
            pass
        timed_out = os.waitstatus_to_exitcode(ended[1]) == -signal.SIGPROF
        os._exit(OUT_OF_TIME if timed_out else ENDED)
    host = Channel(os.dup(1))
    try:
        _limit(settings["limits"], settings["confined"])
        nowhere = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(nowhere, standard)
        site.setquit()
        sys.set_int_max_str_digits(0)
        program.main(host)
    except Exception as error:
        host.send({"fault": f"{type(error).__name__}: {error}"})
    finally:
        os._exit(0)


def _watch_lifeline() -> None:
    os.read(0, 1)
    if os.getpid() != 1:  # Unconfined, so no namespace ends with this process.
        os.killpg(0, signal.SIGKILL)
    os._exit(ENDED)


def _shield() -> None:
    """Close this process and its forks to each other: their memory, and their descriptors."""
    import ctypes

    # If the machine runs out of memory, these are the processes to lose.
    with contextlib.suppress(OSError):
        os.write(score := os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"1000")
        os.close(score)
    if ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
        raise OSError("prctl(PR_SET_DUMPABLE) was refused")


def _limit(limits: dict[str, int], confined: bool) -> None:
    for name, most in limits.items():
        kind = getattr(resource, name)
        ceiling = resource.getrlimit(kind)[1]
        most = most if ceiling == resource.RLIM_INFINITY else min(most, ceiling)
        try:
            resource.setrlimit(kind, (most, most))
        except (ValueError, OSError):  # macOS has no limit on address space.
            if confined:
                raise
