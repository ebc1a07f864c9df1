"""How often the test of a trend finds one that is not there, and one that is, on simulated scores.

python benchmarks/trends.py [--runs N] [--json]

Each turn passes or fails by a hidden level that follows the turn before with correlation 0.8.
"""

import argparse

import numpy as np
from _wire import show
from scipy.stats import pearsonr

from manyturn.stats.trends import trend

RHO = 0.8
SIZES = [(5, 6), (20, 6), (20, 30), (100, 6)]
FALL = 0.8
"""Of the hidden level from the first turn to the last: from 66 points to 34."""


def rates(rng, tasks, length, fall, runs):
    turns, owners = np.tile(np.arange(1, length + 1), tasks), np.repeat(np.arange(tasks), length)
    ours = plain = 0
    for _ in range(runs):
        level = rng.normal(size=(tasks, length))
        for turn in range(1, length):
            level[:, turn] = RHO * level[:, turn - 1] + np.sqrt(1 - RHO**2) * level[:, turn]
        scores = (level > np.linspace(-fall / 2, fall / 2, length)).ravel().astype(float)
        if found := trend(scores, turns, owners, owners):
            ours += found.p < 0.05
            plain += pearsonr(turns, scores).pvalue < 0.05
    return ours / runs, int(plain) / runs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    rng, names = np.random.default_rng(0), ("false", "false_plain", "found", "found_plain")
    found = {}
    for size in SIZES:
        shares = [each for fall in (0, FALL) for each in rates(rng, *size, fall, arguments.runs)]
        found["{} x {}".format(*size)] = dict(zip(names, shares, strict=True))
    show({"runs": arguments.runs, "tasks x turns": found}, as_json=arguments.json)


if __name__ == "__main__":
    main()
