"""How often the guards of a run acted, from the verdicts among its calls."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from manyturn.context.guarding.verdicts import outcome_of
from manyturn.core.episodes import Arm
from manyturn.runs.reader import read_episodes

_RATES = {
    "blocked": "guard_block_rate",
    "flagged": "guard_flag_rate",
    "failed": "guard_failure_rate",
}


def guard_rates(path: Path, arms: Iterable[Arm]) -> dict[str, dict[str, float]]:
    """By the id of each guarded arm. A run without one costs nothing."""
    if not any(arm.context.startswith("guard") for arm in arms):
        return {}
    replies: dict[str, Counter[str]] = defaultdict(Counter)
    alarms: dict[str, list[bool]] = defaultdict(list)
    for episode in read_episodes(path):
        outcomes = [found for turn in episode.turns if (found := outcome_of(turn.calls))]
        if outcomes and episode.arm and not episode.branch and episode.status != "error":
            replies[episode.arm.id].update(outcomes)
            alarms[episode.arm.id].append("blocked" in outcomes or "flagged" in outcomes)
    return {
        arm: {name: counts[outcome] / counts.total() for outcome, name in _RATES.items()}
        | {"guard_episode_rate": sum(alarms[arm]) / len(alarms[arm])}
        for arm, counts in replies.items()
    }
