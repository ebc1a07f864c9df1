"""How long an arm's conversations last before their first failure."""

from collections.abc import Sequence

import numpy as np

from manyturn.core.messages import Json
from manyturn.core.rollout import MAX_TURNS
from manyturn.runs.summary import Summary
from manyturn.scorers.figures import FIRST_FAILURE, SURVIVED
from manyturn.stats.turns import survival, survival_intervals


def survival_figures(episodes: Sequence[tuple[str, Summary]]) -> dict[str, Json] | None:
    """From scored episodes with their clusters; `None` if they record no first failing turn."""
    says_survived = any(SURVIVED in each.metrics for _, each in episodes)
    if not says_survived and not any(FIRST_FAILURE in each.metrics for _, each in episodes):
        return None
    turns, failed, clusters = [], [], []
    for cluster, each in episodes:
        # Where only failures are recorded, the others lasted for as many replies as they had.
        lasted = each.metrics.get(SURVIVED, 0 if says_survived else len(each.latencies_s))
        if 1 <= (turn := round(each.metrics.get(FIRST_FAILURE, lasted))) <= MAX_TURNS:
            turns.append(turn)
            failed.append(FIRST_FAILURE in each.metrics)
            clusters.append(cluster)
    if not turns:
        return None
    curve = survival(turns, failed)
    intervals = survival_intervals(turns, failed, clusters, np.random.default_rng(0))
    return {
        "one_message": curve.survival[0],
        "by_turn": list(curve.survival),
        "intervals": [list(each) if each else None for each in intervals],
        "hazard": list(curve.hazard),
        "at_risk": list(curve.at_risk),
        "median": curve.median,
    }
