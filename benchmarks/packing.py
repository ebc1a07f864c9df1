"""The time and memory of one update step with packing, as ratios to other layouts and to TRL.

python benchmarks/packing.py [--model M] [--case C]... [--method M]... [--runs N] [--json]

A batch is 8 episodes of 6 turns of 30 user and 30 reply tokens. They follow a shared prompt of 400
or 2000 tokens, or in case `none` 400 tokens of each episode's own. Each run of a method is a new
process. Methods take turns, and medians are shown. It needs Linux, and an otherwise idle machine.
"""

import argparse
import json
import os
import re
import sys
from statistics import median

from _packing_work import CASES
from _shared import cpu_name, timed

OURS = "manyturn"
# After a colon: our token budget, or the rows of a micro-batch.
METHODS = {
    "400": ("turns:1", "episodes:1", "episodes:2", "trl:1", "trl:2"),
    "2000": ("episodes:1", "trl:1"),
    "none": ("episodes:1", "episodes:2", "trl:1"),
}


def run_once(method, model, case):
    return timed(f"{case}, {method}", sys.executable, "_packing_methods.py", method, model, case)


def measure(model, case, methods, runs):
    rounds = [{each: run_once(each, model, case) for each in methods} for _ in range(runs)]
    rows = {}
    for method in methods:
        results = [each[method] for each in rounds]
        row = rows[method] = {
            "seconds": [each["seconds"] for each in results],
            "median_s": median(each["seconds"] for each in results),
            "peak_gib": median(each["peak_gib"] for each in results),
            "tokens": results[0]["tokens"],
            "grad_norm": results[0]["grad_norm"],
        }
        row["our_speed_to_it"] = row["median_s"] / rows[OURS]["median_s"]
        row["our_memory_to_it"] = rows[OURS]["peak_gib"] / row["peak_gib"]
    return rows


def method(text):
    if not re.fullmatch(r"manyturn(:[1-9]\d*)?|(turns|episodes|trl)(:[1248])?", text):
        raise argparse.ArgumentTypeError(
            "use manyturn[:BUDGET], or turns, episodes or trl with :1, :2, :4 or :8"
        )
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--method", action="append", type=method, help=f"by default: {METHODS}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))  # For all alike.
    cases = {}
    for case in arguments.case or CASES:
        methods = list(dict.fromkeys([OURS, *(arguments.method or METHODS[case])]))
        cases[case] = measure(arguments.model, case, methods, arguments.runs)
    machine = {"cpu": cpu_name(), "threads": int(os.environ["OMP_NUM_THREADS"])}
    if arguments.json:
        print(json.dumps(machine | {"model": arguments.model, "cases": cases}, indent=2))
        return
    print(f"{arguments.model} on {machine['threads']} threads of {machine['cpu']}")
    for case, rows in cases.items():
        print(f"\nshared tokens: {case}")
        for name, row in rows.items():
            print(
                f"  {name:14}{row['tokens']:7} tokens{row['median_s']:7.1f} s"
                f"{row['peak_gib']:6.2f} GiB   gradient norm {row['grad_norm']:.5f}"
                f"   ours {row['our_speed_to_it']:.2f}x as fast,"
                f" in {row['our_memory_to_it']:.2f}x the memory"
            )


if __name__ == "__main__":
    main()
