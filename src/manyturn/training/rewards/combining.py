"""From components to one reward a turn."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import fsum
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from manyturn.core.specs import parse_spec
from manyturn.credit.scaling import Floats, Rows, like, standardised
from manyturn.training.recipe import Recipe, Reward
from manyturn.training.samples import Figures, Sample

MAX_SCALED_TURN = 10.0


def combine(rewards: Sequence[Reward], samples: Sequence[Sample]) -> list[Sample]:
    """Standardise, weight and add. Samples outside the baseline are not standardised."""
    graded = {at: sample for at, sample in enumerate(samples) if sample.components}
    sums = {at: np.zeros(len(sample.components[0])) for at, sample in graded.items()}
    for index, reward in enumerate(rewards):
        rows = {at: np.array(sample.components[index], float) for at, sample in graded.items()}
        peers = defaultdict(list)
        for at, sample in graded.items():
            if sample.in_baseline and reward.standardise != "none":
                peers[None if reward.standardise == "batch" else sample.group].append(at)
        scaled = _by_turns if reward.standardise == "turns" else _by_totals
        for members in peers.values():
            rows.update(zip(members, scaled([rows[at] for at in members]), strict=True))
        for at, row in rows.items():
            sums[at] += reward.weight * row
    return [
        replace(sample, rewards=tuple(sums[at].tolist())) if at in sums else sample
        for at, sample in enumerate(samples)
    ]


def _by_turns(rows: Rows) -> list[Floats]:
    return like(rows, standardised(np.concatenate(rows)))


def _by_totals(rows: Rows) -> list[Floats]:
    """Rows that add up to the z-scores of the totals.

    Each turn is scaled as the totals are, and the last alone pays for the mean. A turn that earned
    nothing then stays 0, and the return from any turn holds the whole baseline.
    """
    totals = np.array([fsum(row) for row in rows])
    scores = standardised(totals)
    if not scores.any():
        return [np.zeros_like(row) for row in rows]
    scale = np.ptp(scores) / np.ptp(totals)
    # Totals that nearly tie would blow up turns which cancel each other.
    if largest := max(np.abs(row[:-1]).max(initial=0) for row in rows):
        scale = min(scale, MAX_SCALED_TURN / float(largest))
    earlier = [row[:-1] * scale for row in rows]
    return [np.append(row, score - fsum(row)) for row, score in zip(earlier, scores, strict=True)]


def reward_figures(recipe: Recipe, samples: Sequence[Sample]) -> Figures:
    """`reward/NAME`: each component's mean total, before weights and standardising."""
    graded = [sample.components for sample in samples if sample.components]
    figures, seen = {}, Counter[str]()
    for index, reward in enumerate(recipe.components if graded else ()):
        spec = parse_spec(reward.use)
        name = (spec.target or "").rpartition(":")[2] if spec.name == "py" else spec.name
        seen[name] += 1
        name += f"-{seen[name]}" if seen[name] > 1 else ""
        figures[f"reward/{name}"] = fmean(fsum(components[index]) for components in graded)
    return figures
