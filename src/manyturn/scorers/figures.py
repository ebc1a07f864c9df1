"""Entries of `Score.metrics` that a report does more with than take their mean."""

from collections.abc import Sequence
from statistics import fmean

from manyturn.core.episodes import Score

OUT_OF = "_of"
"""`NAME_of` says how many things `NAME` is a share of, and a report weighs episodes by it."""
FIRST_FAILURE = "first_failure_turn"
SURVIVED = "turns_survived"


def pooled(name: str, hits: float, count: float) -> dict[str, float]:
    """A share that a report pools over all that was counted; nothing if there was nothing."""
    return {name: hits / count, name + OUT_OF: float(count)} if count else {}


def surviving(turns: int, *, failed: bool) -> dict[str, float]:
    """For a survival curve: the turn of the first failure, or else the last that was checked."""
    return {SURVIVED: float(turns - failed)} | ({FIRST_FAILURE: float(turns)} if failed else {})


def merged_metrics(grades: Sequence[Score]) -> dict[str, float]:
    """The mean of each of the scorers' own figures, over the checks that have it."""
    merged = {}
    for name in dict.fromkeys(name for grade in grades for name in grade.metrics):
        having = [grade.metrics for grade in grades if name in grade.metrics]
        values = [each[name] for each in having]
        is_count = name.endswith(OUT_OF) and name.removesuffix(OUT_OF) in having[0]
        weights = [each.get(name + OUT_OF, 1.0) for each in having]
        merged[name] = sum(values) if is_count else fmean(values, weights if any(weights) else None)
    return merged
