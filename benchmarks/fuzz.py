"""Fuzzes the parsers that we wrote, for longer than the tests do, and lists each kind of fault.

python benchmarks/fuzz.py [--only TARGET] [--seconds S] [--seed N] [--json]

The targets are those of tests/test_fuzzing.py. Here plain seeds drive them, which is faster than
hypothesis. A fault is an error that is not ours, or over two seconds of CPU for one input.
"""

import argparse
import logging
import signal
import sys
import tempfile
import time
import traceback
from itertools import count
from pathlib import Path
from random import Random

from _wire import show

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.fuzzing import TARGETS

SLOW_S = 2


class TooSlow(BaseException):
    """No handler of the product's may take it for bad input."""


def interrupt(*_):
    raise TooSlow


def fuzz(target, folder, seconds, first_seed):
    faults, given, accepted = {}, [None], 0
    deadline = time.process_time() + seconds
    for inputs in count():
        if time.process_time() > deadline:
            break
        try:
            signal.setitimer(
                signal.ITIMER_VIRTUAL, SLOW_S if inputs > 50 else 0
            )  # Imports are slow.
            accepted += target(Random(first_seed + inputs), folder, lambda x: given.insert(0, x))
        except (Exception, TooSlow) as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [each for each in frames if "manyturn" in each.filename][-2:] or frames[-1:]
            where = " > ".join(f"{Path(each.filename).name}:{each.lineno}" for each in ours)
            shown = f"{str(error)[:150]!r}, seed {first_seed + inputs}: {given[0]!r}"
            kind = f"{type(error).__name__} at {where}"
            faults[kind] = min(faults.get(kind, shown), shown, key=len)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            del given[1:]
    for kind, shown in faults.items():
        print(f"{target.__name__}: {kind}: {shown[:900]}", file=sys.stderr)
    return {"inputs": inputs, "accepted": accepted, "kinds_of_fault": len(faults)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=TARGETS, action="append")
    parser.add_argument("--seconds", type=float, default=30, help="of CPU, for each target")
    parser.add_argument("--seed", type=int, default=0, help="that of the first input")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    logging.disable()
    signal.signal(signal.SIGVTALRM, interrupt)
    with tempfile.TemporaryDirectory() as folder:
        found = {
            name: fuzz(TARGETS[name], Path(folder), arguments.seconds, arguments.seed)
            for name in arguments.only or TARGETS
        }
    show({"fuzzed": found}, as_json=arguments.json)
    sys.exit(any(each["kinds_of_fault"] for each in found.values()))


if __name__ == "__main__":
    main()
