"""Paired contrasts between arms, corrected for their number."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from manyturn import stats
from manyturn.analysis.arms import ArmResult, clusters_of
from manyturn.core.episodes import Arm
from manyturn.core.messages import Json
from manyturn.runs.logs.conversation import LOGGED
from manyturn.runs.reader import TaskRef

ALPHA = 0.05
BEFORE, AFTER = "before", "after"
"""The models of a run that shows what training did."""

_BASELINES: dict[str, Callable[[Arm], bool]] = {
    "protocol": lambda arm: arm.protocol == "full",
    "context": lambda arm: arm.context == "none",
    "model": lambda arm: arm.model == BEFORE,
    "settings": lambda arm: "voice" not in arm.settings,
}
FACTORS = tuple(_BASELINES)


@dataclass(frozen=True, slots=True)
class Contrast:
    """Arm `b` minus arm `a`, on the tasks that both scored. `p` is Holm-adjusted."""

    a: int
    b: int
    pairs: Sequence[tuple[TaskRef, TaskRef]]
    score_a: float
    score_b: float
    delta: float
    interval: tuple[float, float] | None
    p: float | None
    tasks_needed: int | None = None

    @property
    def settled(self) -> bool:
        return self.p is not None and self.p < ALPHA

    def to_dict(self) -> dict[str, Json]:
        return {
            "a": self.a,
            "b": self.b,
            "tasks": len(self.pairs),
            "delta": self.delta,
            "interval": list(self.interval) if self.interval else None,
            "p": self.p,
            "tasks_needed": self.tasks_needed,
        }


def is_worse(contrast: Contrast) -> bool:
    """Whether there is evidence of a loss, after allowing for the number of contrasts."""
    return contrast.settled and contrast.delta < 0


def is_before_and_after(arms: Sequence[Arm]) -> bool:
    return {arm.model for arm in arms} == {BEFORE, AFTER}


def baseline_pairs(arms: Sequence[Arm]) -> Iterator[tuple[int, int]]:
    """Pair each arm with a baseline that differs in one factor: `full`, `none`, or the first.

    A run of before and after asks only what training did, and more contrasts would blunt the test.
    """
    for factor in ["model"] if is_before_and_after(arms) else FACTORS:
        is_baseline = _BASELINES[factor]
        for index, arm in enumerate(arms):
            peers = [i for i, other in enumerate(arms) if differences(arm, other) <= {factor}]
            baseline = next((i for i in peers if is_baseline(arms[i])), peers[0])
            if baseline != index:
                yield baseline, index
    # Speech behind a recogniser is set against plain text, if there is none with its strategies.
    for index, arm in enumerate(arms):
        if "voice" in arm.settings:
            written = {key: value for key, value in arm.settings.items() if key != "voice"}
            twins = {
                other.context: at
                for at, other in enumerate(arms)
                if (other.model, other.protocol, other.settings)
                == (arm.model, arm.protocol, written)
            }
            if arm.context not in twins and "none" in twins:
                yield twins["none"], index
    # A replay is also set against what was logged, whatever its strategy.
    for logged in (index for index, arm in enumerate(arms) if arm.model == LOGGED):
        for index, arm in enumerate(arms):
            if differences(arm, arms[logged]) == {"model", "context"}:
                yield logged, index


def differences(one: Arm, other: Arm) -> set[str]:
    """The factors in which two arms differ."""
    return {factor for factor in FACTORS if getattr(one, factor) != getattr(other, factor)}


def contrast_arms(arms: Sequence[ArmResult], pairs: Sequence[tuple[int, int]]) -> list[Contrast]:
    """Test each pair of arms that has a task in common."""
    contrasts = [found for a, b in pairs if (found := _contrast(arms, a, b))]
    raw = {index: each.p for index, each in enumerate(contrasts) if each.p is not None}
    for index, p in zip(raw, stats.holm(list(raw.values())), strict=True):
        contrasts[index] = each = replace(contrasts[index], p=p)
        if not each.settled:
            # The level that this contrast must reach, given its rank among the others.
            alpha = ALPHA / sum(other >= raw[index] for other in raw.values())
            needed = stats.tasks_needed(*_paired(arms, each.a, each.b, each.pairs), alpha=alpha)
            more = max(needed, len(each.pairs) + 1) if needed else None
            contrasts[index] = replace(each, tasks_needed=more)
    return contrasts


def _contrast(arms: Sequence[ArmResult], a: int, b: int) -> Contrast | None:
    in_b = {task.id: task for task in arms[b].scores}
    pairs = [(task, in_b[task.id]) for task in arms[a].scores if task.id in in_b]
    if not pairs:
        return None
    scores_a, scores_b, clusters = _paired(arms, a, b, pairs)
    test = stats.paired_difference(scores_a, scores_b, clusters)
    score_a = fmean(sum(scores) / len(scores) for scores in scores_a)
    score_b = min(1.0, max(0.0, score_a + test.delta))
    return Contrast(a, b, pairs, score_a, score_b, test.delta, test.interval, test.p)


def _paired(
    arms: Sequence[ArmResult], a: int, b: int, pairs: Sequence[tuple[TaskRef, TaskRef]]
) -> tuple[list[list[float]], list[list[float]], list[str]]:
    return (
        [arms[a].scores[task] for task, _ in pairs],
        [arms[b].scores[task] for _, task in pairs],
        clusters_of(task for task, _ in pairs),
    )
