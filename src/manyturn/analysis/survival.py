"""How long an arm's conversations last before their first failure."""

from collections.abc import Iterator, Sequence

import numpy as np

from manyturn.core.episodes import SUCCESS
from manyturn.core.messages import Json
from manyturn.core.rollout import MAX_TURNS
from manyturn.runs.summary import Summary
from manyturn.scorers.figures import FIRST_FAILURE, SURVIVED
from manyturn.stats.turns import survival, survival_intervals


def survival_figures(
    episodes: Sequence[tuple[str, Summary]], *, by_grades: bool = False
) -> dict[str, Json] | None:
    """From scored episodes with their clusters; `None` if they give no first failing turn.

    A turn that a scorer or protocol recorded comes first; else, `by_grades`, the replies' grades.
    """
    ends = list(_recorded(episodes)) or (list(_graded(episodes)) if by_grades else [])
    if not ends:
        return None
    turns, failed, clusters = zip(*ends, strict=True)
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


def _recorded(episodes: Sequence[tuple[str, Summary]]) -> Iterator[tuple[int, bool, str]]:
    says_survived = any(SURVIVED in each.metrics for _, each in episodes)
    if not says_survived and not any(FIRST_FAILURE in each.metrics for _, each in episodes):
        return
    for cluster, each in episodes:
        # Where only failures are recorded, the others lasted for as many replies as they had.
        lasted = each.metrics.get(SURVIVED, 0 if says_survived else len(each.latencies_s))
        if 1 <= (turn := round(each.metrics.get(FIRST_FAILURE, lasted))) <= MAX_TURNS:
            yield turn, FIRST_FAILURE in each.metrics, cluster


def _graded(episodes: Sequence[tuple[str, Summary]]) -> Iterator[tuple[int, bool, str]]:
    """Only if some conversation is checked twice: one check is a score, and makes no curve."""
    if not any(len(each.grades) - each.grades.count(None) > 1 for _, each in episodes):
        return
    for cluster, each in episodes:
        last = None
        for turn, grade in enumerate(each.grades, 1):
            if grade is not None:
                last = turn, grade < SUCCESS, cluster
                if grade < SUCCESS:
                    break
        if last:
            yield last
