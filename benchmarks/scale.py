"""100,000 episodes against a mock server: the peak memory of `eval`, and the time of `report`.

python benchmarks/scale.py [--runs N] [--json]

50,000 tasks are each played in one message and over three turns. Start-up counts.
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from _shared import cpu_name
from _wire import MANYTURN, interleaved, measure, mock, show, write_tasks

TASKS, ARMS, TURNS = 50_000, 2, 3


def run(url):
    with tempfile.TemporaryDirectory() as folder:
        tasks, out = write_tasks(Path(folder, "tasks.jsonl"), TASKS, TURNS), Path(folder, "run.db")
        options = ["--model", f"openai:m@{url}", "--out", out, "--json"]
        played, printed = measure([*MANYTURN, "eval", tasks, *options])
        if sum(arm["episodes"] for arm in json.loads(printed)["arms"]) != TASKS * ARMS:
            sys.exit(f"Not all episodes were scored: {printed}")
        reported, _ = measure([*MANYTURN, "report", out])
        return {
            "eval_peak_mb": played["peak_mb"],
            "eval_wall_s": played["wall_s"],
            "report_wall_s": reported["wall_s"],
            "file_mb": out.stat().st_size / 1e6,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with mock() as (url, _):
        found = interleaved({"manyturn": partial(run, url)}, arguments.runs)
    show({"cpu": cpu_name(), "runs": arguments.runs, "at scale": found}, as_json=arguments.json)


if __name__ == "__main__":
    main()
