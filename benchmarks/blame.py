"""How often `manyturn blame` names the right turn, and at what cost, where the truth is known.

python benchmarks/blame.py [--episodes N] [--samples N] [--seed N] [--json]
"""

import argparse
import contextlib
import io
import json
import shutil
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
from _planted import AFTER, BEFORE, TURNS, tasks

from manyturn.cli import run
from manyturn.stats.drops import is_drop

APP = "py:planted.py:chat"
EVERY_TURN = TURNS * (TURNS + 1) // 2
"""The calls of one fork from each turn."""


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert run([str(each) for each in arguments]) == 0
    return json.loads(out.getvalue())


def measure(episodes, samples, seed):
    """Run both commands in the present folder."""
    shutil.copy(Path(__file__).with_name("_planted.py"), "planted.py")
    Path("tasks.json").write_text(json.dumps(tasks(episodes)), "utf-8")
    Path("planting").touch()
    settings = "--protocol", "sharded", "--seed", seed, "--json"
    command("eval", "tasks.json", "--model", APP, "--out", "run.db", *settings)
    Path("planting").unlink()
    found = command("blame", "run.db", "--model", APP, "--samples", samples, "--json")["episodes"]
    results = {}
    for sort in ("planted", "flat", "zero"):
        own = [each for each in found if each["task_id"].startswith(sort)]
        truths = [int(each["task_id"].split("-")[1]) or None for each in own]
        right = [each for each, truth in zip(own, truths, strict=True) if each["turn"] == truth]
        results[sort] = {
            "episodes": len(own),
            "right": len(right) / len(own),
            "wrong_culprit": sum(bool(e["turn"]) for e in own if e not in right) / len(own),
            "calls": fmean(each["calls"] for each in own),
            "share_of_even": fmean(each["calls"] for each in own) / (EVERY_TURN * samples),
        }
        if sort == "planted":
            lifts = [BEFORE - AFTER * (each["turn"] < TURNS) for each in right]
            results[sort]["coverage"] = fmean(
                each["interval"][0] <= lift <= each["interval"][1]
                for each, lift in zip(right, lifts, strict=True)
            )
    return results


def evenly(samples, runs=6000):
    """Simulated: so many forks from every turn, and as many to confirm the largest drop."""
    rng, planted = np.random.default_rng(0), np.arange(runs) % TURNS
    chances = np.where(np.arange(TURNS + 1) <= planted[:, None], BEFORE, AFTER)
    chances[:, -1] = 0
    picked = (-np.diff(rng.binomial(samples, chances))).argmax(axis=1)
    before, after = (rng.binomial(samples, chances[range(runs), picked + at]) for at in (0, 1))
    is_last = picked == TURNS - 1
    confirmed = np.where(is_last, is_drop(before, None, samples), is_drop(before, after, samples))
    calls = samples * (EVERY_TURN + np.mean(2 * (TURNS - picked) - 1))
    return {"right": float(np.mean(confirmed & (picked == planted))), "calls": float(calls)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=300, help="of each sort")
    parser.add_argument("--samples", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        results = measure(options.episodes, options.samples, options.seed)
    as_good = (each for each in map(evenly, range(4, 200)))
    even = next(each for each in as_good if each["right"] >= results["planted"]["right"])
    if options.json:
        print(json.dumps(results | {"even_and_as_right": even}, indent=2))
        return
    print("| Episodes | Right | A wrong culprit | Calls | Of trying every turn evenly |")
    for sort, row in results.items():
        shares = f"{row['right']:.1%} | {row['wrong_culprit']:.1%}"
        print(f"| {sort} | {shares} | {row['calls']:.0f} | {row['share_of_even']:.0%} |")
    print(f"The interval holds the true lift in {results['planted']['coverage']:.1%}.")
    print(f"An even search with confirmation needs {even['calls']:.0f} calls to be as right.")


if __name__ == "__main__":
    main()
