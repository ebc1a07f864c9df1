"""Picking a strategy by successive halving, and testing the pick on tasks that had no say in it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, Protocol, TypeAlias

from manyturn.analysis.arms import ArmResult
from manyturn.analysis.contrasts import Contrast, contrast_arms

Stage: TypeAlias = Literal["calibration", "race", "follow-up", "confirm"]

BASELINE = "none"
CLOSE = 0.05
"""Scores this near count as a tie."""
_FINALISTS = 4
_MOST_ROUNDS = 3
# How much of the budget may be gone after each stage. The rest is for estimates that prove low.
_RACE, _FOLLOW_UP, _CONFIRM = 0.5, 0.62, 0.9


class Track(Protocol):
    async def play(
        self, stage: Stage, contexts: Sequence[str], *, tasks_share: float, budget_share: float
    ) -> Mapping[str, ArmResult]:
        """Play on, up to shares of the stage's tasks and of the budget. Returns all so far."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """Each stage's results by context, with the baseline's first."""

    race: Mapping[str, ArmResult]
    follow_up: Mapping[str, ArmResult]
    confirm: Mapping[str, ArmResult]
    winner: str

    @property
    def gain(self) -> Contrast | None:
        """The winner against the baseline. It is the only test, so it needs no correction."""
        return next(iter(contrast_arms(list(self.confirm.values()), [(0, 1)])), None)

    @property
    def best(self) -> str:
        gain = self.gain
        return self.winner if gain and gain.settled and gain.delta > 0 else BASELINE


async def hold_race(field: Sequence[str], track: Track) -> Outcome:
    """Of strategies that score alike, the one that comes first in `field` goes on."""
    sizes = _halved(len(field))
    ranked, race = list(field), dict[str, ArmResult]()

    def place(context: str) -> tuple[bool, float, int]:
        return is_idle(race[context], race[BASELINE]), -_mean(race, context), field.index(context)

    for rounds_left, size in zip(reversed(range(len(sizes))), sizes, strict=True):
        race |= await track.play(
            "race",
            [BASELINE, *ranked[:size]],
            tasks_share=0.5**rounds_left,
            budget_share=_RACE * (1 - rounds_left / len(sizes)),
        )
        ranked = sorted(ranked[:size], key=place)
    follow_up = await track.play(
        "follow-up", [BASELINE, *ranked], tasks_share=1, budget_share=_FOLLOW_UP
    )
    winner = min(_near_top(_near_top(ranked, race), follow_up), key=field.index)
    confirm = await track.play("confirm", [BASELINE, winner], tasks_share=1, budget_share=_CONFIRM)
    return Outcome(race, follow_up, confirm, winner)


def is_idle(result: ArmResult, baseline: ArmResult) -> bool:
    """Whether a strategy changed nothing: shared calls give the same figures, times included."""
    return all(repeats == baseline.summaries[task] for task, repeats in result.summaries.items())


def pareto_front(points: Mapping[str, Mapping[Hashable, tuple[float, float]]]) -> list[str]:
    """Those that no other beats, on the tasks of both. Each has a score and a cost a task."""

    def beats(one: str, other: str) -> bool:
        pairs = [(points[one][t], points[other][t]) for t in points[one] if t in points[other]]
        gain, extra = (round(sum(a[i] - b[i] for a, b in pairs), 9) for i in (0, 1))
        return gain >= 0 >= extra and gain != extra

    return [name for name in points if not any(beats(other, name) for other in points)]


def _halved(count: int) -> list[int]:
    """How many strategies run in each round."""
    sizes = [count]
    while sizes[-1] > _FINALISTS:
        last = len(sizes) == _MOST_ROUNDS - 1
        sizes.append(_FINALISTS if last else max(_FINALISTS, -(-sizes[-1] // 2)))
    return sizes


def _near_top(contexts: Sequence[str], results: Mapping[str, ArmResult]) -> list[str]:
    top = max(_mean(results, each) for each in contexts)
    return [each for each in contexts if round(top - _mean(results, each), 9) <= CLOSE]


def _mean(results: Mapping[str, ArmResult], context: str) -> float:
    """Where a strategy failed, the baseline's score stands in, as it would behind the proxy."""
    scores = results[BASELINE].scores | results[context].scores
    played = [fmean(scores[task]) for task in results[context].summaries if task in scores]
    return fmean(played) if played else -1.0
