"""The time of a whole GRPO step, sampling included, as a ratio to TRL's `GRPOTrainer`.

python benchmarks/grpo_step.py [--model M] [--micro-batch N]... [--runs N] [--json]

The job has one turn, so that both can run it: 2 prompts, and 8 replies of 32 tokens to each.
Each run is the first step of a new process. Trainers take turns, and medians are shown.
"""

import argparse
import json
import os
import sys
from statistics import median
from tempfile import TemporaryDirectory

from _shared import cpu_name, timed

OURS = "manyturn"


def run_once(trainer, model):
    with TemporaryDirectory() as folder:
        return timed(trainer, sys.executable, "_grpo_step.py", trainer, model, folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--micro-batch", action="append", type=int, choices=(1, 2, 4, 8, 16))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))  # For both alike.
    trainers = [OURS, *(f"trl:{size}" for size in arguments.micro_batch or [4, 8])]
    rounds = [
        {each: run_once(each, arguments.model) for each in trainers} for _ in range(arguments.runs)
    ]
    rows = {}
    for trainer in trainers:
        seconds = [each[trainer]["seconds"] for each in rounds]
        rows[trainer] = {"seconds": seconds, "tokens": rounds[0][trainer]["tokens"]}
        rows[trainer]["our_speed_to_it"] = median(seconds) / median(rows[OURS]["seconds"])
    machine = {"cpu": cpu_name(), "threads": int(os.environ["OMP_NUM_THREADS"])}
    if arguments.json:
        print(json.dumps(machine | {"model": arguments.model, "trainers": rows}, indent=2))
        return
    print(f"{arguments.model} on {machine['threads']} threads of {machine['cpu']}")
    for trainer, row in rows.items():
        print(
            f"  {trainer:10}{row['tokens']:5} sampled tokens{median(row['seconds']):7.1f} s"
            f"   ours {row['our_speed_to_it']:.2f}x as fast"
        )


if __name__ == "__main__":
    main()
