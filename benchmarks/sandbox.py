"""200 `code` episodes, in the sandbox and unconfined: the time that each takes.

python benchmarks/sandbox.py [--runs N] [--json]

The model answers at once and its code takes microseconds, so all of the time is overhead:
starting the processes, ten tests across them, ending them, and storing the episode.
"""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from _shared import cpu_name
from _wire import interleaved, show

import manyturn as mt

EPISODES = 200

TASKS = [
    {
        "prompt": f"Write scale(x), which multiplies x by {factor}.",
        "answer": "\n".join(f"assert scale({x}) == {x * factor}" for x in range(10)),
        "scorer": "code",
    }
    for factor in range(EPISODES)
]


async def model(messages):
    factor = messages[-1]["content"].split()[-1].rstrip(".")
    return f"```python\ndef scale(x):\n    return x * {factor}\n```"


def run(**settings):
    with tempfile.TemporaryDirectory() as folder:
        settings |= {"protocols": ["full"], "out": Path(folder, "run.db"), "progress": False}
        start = time.perf_counter()
        played = mt.evaluate(TASKS, model=model, **settings)
        wall_s = time.perf_counter() - start
        if sum(bool(each.score and each.score.passed) for each in played.episodes()) != EPISODES:
            sys.exit("Not all episodes passed.")
    return {"wall_s": wall_s, "ms_per_episode": 1000 * wall_s / EPISODES}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    contenders = {
        "sandbox": partial(run, concurrency=1),
        "unconfined": partial(run, concurrency=1, sandbox=False),
    }
    found = interleaved(contenders, arguments.runs)
    added_ms = found["sandbox"]["ms_per_episode"] - found["unconfined"]["ms_per_episode"]
    results = {"cpu": cpu_name(), "runs": arguments.runs, "confinement_ms": round(added_ms, 1)}
    show(results | {"one at a time": found}, as_json=arguments.json)


if __name__ == "__main__":
    main()
