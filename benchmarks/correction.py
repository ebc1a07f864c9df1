"""How often the interval of a judge's corrected score covers the truth, and how wide it is.

python benchmarks/correction.py [RUNS]
"""

import sys
from itertools import product

import numpy as np

from manyturn.stats import mean_score
from manyturn.stats.agreement import corrected_mean

UNLABELLED = 1000
TRUE_SCORES = (0.5, 0.9)
JUDGES = {"near perfect": (0.02, 0.02), "lenient": (0.3, 0.02), "useless": (0.5, 0.5)}
"""The chance of passing a failure, and of failing a pass."""


def simulate(labels: int, truth: float, errors: tuple[float, float], runs: int) -> list[float]:
    """The coverage, and the mean width over that from the labels alone."""
    rng, covered, widths = np.random.default_rng(0), 0, np.zeros(2)
    for _ in range(runs):
        right = rng.random(labels + UNLABELLED) < truth
        judged = right ^ (rng.random(right.size) < np.take(errors, right))
        known = right[:labels].astype(float)
        low, high = corrected_mean(known, judged[:labels], judged[labels:]).interval
        covered += low <= truth <= high
        widths += high - low, np.ptp(mean_score(known[:, None]).interval)
    return [covered / runs, widths[0] / widths[1]]


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    print("| Judge | Labels | Coverage at 0.5 | at 0.9 | Width at 0.5 | at 0.9 |")
    for (name, errors), labels in product(JUDGES.items(), (20, 100)):
        covers, widths = zip(*(simulate(labels, p, errors, runs) for p in TRUE_SCORES), strict=True)
        cells = [f"{each:.1%}" for each in covers] + [f"{each:.2f}" for each in widths]
        print(f"| {name} | {labels} | {' | '.join(cells)} |")
