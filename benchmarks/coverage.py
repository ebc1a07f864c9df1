"""Coverage and width of the 95% intervals, in simulations whose truth is known.

python benchmarks/coverage.py [--runs N] [--clusters NAME] [--json]
"""

import argparse
import json
from dataclasses import asdict, dataclass
from itertools import product

import numpy as np
from scipy.special import betaincinv, ndtr

from manyturn.core.hashing import derive_seed
from manyturn.stats import clustered_t, holm, mean_score, paired_difference

MIN_COVERAGE, MAX_WIDTH = 0.93, 1.15
MODELS = ("alike", "varied", "polar", "all-or-none", "rare-zeros")
CLUSTER_SIZES = {
    "none": (1,),
    "equal": (4,),
    "small": (1, 1, 2, 2, 4),
    "lopsided": (1, 1, 1, 2, 5, 10),
}
# Arm a's score, arm b's, and whether b is a with some tasks collapsed to zero.
TRUTHS = (
    (0.5, None, False),
    (0.95, None, False),
    (0.5, 0.5, False),
    (0.95, 0.95, False),
    (0.95, 0.9, False),
    (0.95, 0.5, False),
    (0.95, 0.9, True),
    (0.95, 0.93, True),
)
WITHIN_CLUSTER, BETWEEN_ARMS = 0.5, 0.7  # correlations of the tasks' latent ease
GRADE_CONCENTRATION = 4


@dataclass(frozen=True)
class Scenario:
    tasks: int
    model: str
    repeats: int
    graded: bool
    clusters: str
    a: float
    b: float | None = None
    collapse: bool = False

    def labels(self):
        sizes = np.resize(CLUSTER_SIZES[self.clusters], self.tasks)
        return np.repeat(np.arange(self.tasks), sizes)[: self.tasks]

    def ease(self, rng, runs):
        """A standard normal for each run and task, correlated within clusters."""
        shared, own = rng.standard_normal((2, runs, self.tasks))
        return WITHIN_CLUSTER**0.5 * shared[:, self.labels()] + (1 - WITHIN_CLUSTER) ** 0.5 * own

    def rates(self, ease, mean):
        """Each task's expected score. Over all possible tasks these average to `mean`."""
        rank = ndtr(ease)
        if self.model == "alike":
            return np.full_like(rank, mean)
        if self.model in ("varied", "polar"):
            strength = 4 if self.model == "varied" else 2 / 3  # repeats correlate at 0.2 and 0.6
            slices = betaincinv(mean * strength, (1 - mean) * strength, np.arange(0.5, 4096) / 4096)
            return slices[np.minimum(rank * 4096, 4095).astype(int)]
        zeros = (1 - mean) * (1 if self.model == "all-or-none" else 0.6)
        return np.where(rank < zeros, 0, min(mean / (1 - zeros), 1))

    def scores(self, rng, rates):
        rates = np.repeat(rates[..., None], self.repeats, axis=-1)
        if not self.graded:
            return (rng.random(rates.shape) < rates).astype(float)
        shape = GRADE_CONCENTRATION * np.clip([rates, 1 - rates], 1e-9, None)
        return np.where(rates % 1 == 0, rates, rng.beta(*shape))

    def draw(self, runs, others=1):
        """Arm a and `others` arms like b, each of shape (runs, tasks, repeats)."""
        rng = np.random.default_rng(derive_seed(asdict(self), runs))
        ease = self.ease(rng, runs)
        arms = [self.rates(ease, self.a)]
        for _ in range(0 if self.b is None else others):
            fresh = self.ease(rng, runs)
            if self.collapse:
                arms.append(arms[0] * (ndtr(fresh) < self.b / self.a))
            else:
                mixed = BETWEEN_ARMS * ease + (1 - BETWEEN_ARMS**2) ** 0.5 * fresh
                arms.append(self.rates(mixed, self.b))
        return [self.scores(rng, rates) for rates in arms]


def grid(clusters=tuple(CLUSTER_SIZES)):
    """Every scenario. Where tasks are all right or all wrong, repeats and grades change nothing."""
    axes = product((20, 200), MODELS, (1, 4, 10), (False, True), clusters, TRUTHS)
    scenarios = (Scenario(*design, *truth) for *design, truth in axes)
    return [s for s in scenarios if s.model != "all-or-none" or (s.repeats == 1 and not s.graded)]


def task_means(scenario, runs, others=1):
    """Each run's arms. The intervals use only a task's mean, and one score a task is quicker."""
    arms = [arm.mean(axis=-1, keepdims=True) for arm in scenario.draw(runs, others)]
    return ([arm.tolist() for arm in run] for run in zip(*arms, strict=True))


def measure(scenario, runs):
    """Our coverage, that of the plain clustered t interval, and the ratio of the mean widths."""
    labels = None if scenario.clusters == "none" else scenario.labels().tolist()
    truth = scenario.a if scenario.b is None else scenario.b - scenario.a
    intervals = []
    for arms in task_means(scenario, runs):
        if scenario.b is None:
            ours, values = mean_score(*arms, labels), [a for [a] in arms[0]]
        else:
            ours = paired_difference(*arms, labels)
            values = [b - a for [a], [b] in zip(*arms, strict=True)]
        intervals.append((ours.interval, clustered_t(values, labels).interval))
    low, high = np.transpose(intervals, (2, 1, 0))
    coverage, t_coverage = ((low <= truth) & (truth <= high)).mean(axis=1).tolist()
    width, t_width = (high - low).mean(axis=1).tolist()
    return {"runs": runs, "coverage": coverage, "t_coverage": t_coverage, "width": width / t_width}


def false_alarms(scenario, runs, contrasts):
    """How often any of several equally good arms is called worse than the baseline."""
    labels, alarms = scenario.labels().tolist(), 0
    for baseline, *others in task_means(scenario, runs, contrasts):
        found = [paired_difference(baseline, other, labels) for other in others]
        adjusted = holm([difference.p for difference in found])
        alarms += any(d.delta < 0 and p < 0.05 for d, p in zip(found, adjusted, strict=True))
    return alarms / runs


def study(scenarios, runs):
    intervals, gates = [], []
    for scenario in scenarios:
        result = measure(scenario, runs)
        # The least of many noisy figures is mostly noise, so low ones are measured afresh.
        if result["coverage"] < 0.945:
            result = measure(scenario, 10 * runs)
        intervals.append(asdict(scenario) | result)
        if scenario.a == scenario.b and scenario.model == "varied" and scenario.repeats == 4:
            gates += [
                asdict(scenario) | {"contrasts": n, "alarms": false_alarms(scenario, 2 * runs, n)}
                for n in (1, 3)
            ]
    return {"intervals": intervals, "gates": gates, "summary": list(summarise(intervals))}


def summarise(rows):
    for clusters, paired in product(dict.fromkeys(row["clusters"] for row in rows), (False, True)):
        own = [r for r in rows if r["clusters"] == clusters and (r["b"] is not None) == paired]
        widths = [row["width"] for row in own if row["tasks"] == 200]
        yield {
            "clusters": clusters,
            "interval": "paired_difference" if paired else "mean_score",
            "scenarios": len(own),
            "least_at_20": min(row["coverage"] for row in own if row["tasks"] == 20),
            "least_at_200": min(row["coverage"] for row in own if row["tasks"] == 200),
            "least_of_t": min(row["t_coverage"] for row in own),
            "undercovered": sum(row["coverage"] < MIN_COVERAGE for row in own),
            "median_width": float(np.median(widths)),
            "most_width": max(widths),
            "too_wide": sum(width > MAX_WIDTH for width in widths),
        }


def print_table(rows):
    lines = [list(rows[0])]
    lines += [[f"{v:.3f}" if isinstance(v, float) else str(v) for v in r.values()] for r in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(*("  ".join(map(str.rjust, line, widths)) for line in lines), "", sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=400, help="simulated runs a scenario")
    parser.add_argument("--clusters", choices=CLUSTER_SIZES, help="only this layout of clusters")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.runs < 20:
        parser.error("--runs must be 20 or more")
    results = study(grid([options.clusters] if options.clusters else CLUSTER_SIZES), options.runs)
    if options.json:
        print(json.dumps(results))
    else:
        for rows in results.values():
            print_table(rows)


if __name__ == "__main__":
    main()
