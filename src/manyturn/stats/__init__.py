"""Statistics as pure functions. The unit is the task or its cluster, never the run or the turn.

`scores` has one entry a task: that task's scores, from 0 to 1, over any number of repeats.
`clusters` has one label a task; tasks that share a label count as one unit.
"""

from manyturn.stats.intervals import (
    Difference,
    Estimate,
    clustered_t,
    holm,
    mean_score,
    paired_difference,
    tasks_needed,
)
from manyturn.stats.reliability import aptitude, noise_floor, pass_at_k, pass_hat_k, unreliability
from manyturn.stats.turns import Survival, effective_sample_size, survival

__all__ = [
    "Difference",
    "Estimate",
    "Survival",
    "aptitude",
    "clustered_t",
    "effective_sample_size",
    "holm",
    "mean_score",
    "noise_floor",
    "paired_difference",
    "pass_at_k",
    "pass_hat_k",
    "survival",
    "tasks_needed",
    "unreliability",
]
