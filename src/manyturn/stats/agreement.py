"""How well a judge agrees with labels, and what the two together say of a true mean."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations, product
from math import sqrt
from statistics import median
from typing import TypeVar

import numpy as np

from manyturn.core.errors import InputError
from manyturn.stats.inputs import Floats, numbers, shares
from manyturn.stats.intervals import ALPHA, Estimate, mean_score
from manyturn.stats.sample import ROUNDING

Item = TypeVar("Item", bound=Hashable)
Vote = TypeVar("Vote", bound=Hashable)


def vote_pairs(
    votes: Mapping[Item, Sequence[Vote]], others: Mapping[Item, Sequence[Vote]] | None = None
) -> Iterator[tuple[Vote, Vote]]:
    """Each vote beside each of `others` on the same item; without those, beside each of its own.

    Agreement over these pairs is that of single votes, as in MT-Bench, and not of majorities.
    """
    for item, own in votes.items():
        yield from combinations(own, 2) if others is None else product(own, others.get(item, ()))


def consensus(votes: Sequence[float]) -> float:
    """The one label of an item that several raters labelled: their median, as in MTRAG."""
    return median(votes)


def agreement(pairs: Sequence[tuple[Vote, Vote]]) -> float | None:
    """The share of pairs whose two votes are the same."""
    return sum(one == other for one, other in pairs) / len(pairs) if pairs else None


def cohen_kappa(pairs: Sequence[tuple[Vote, Vote]]) -> float | None:
    """Agreement beyond chance: 1 is perfect, 0 is none. `None` if all votes are the same."""
    first, second = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    by_chance, everything = sum(first[vote] * second[vote] for vote in first), len(pairs) ** 2
    if by_chance == everything:
        return None
    agreed = sum(one == other for one, other in pairs) * len(pairs)
    return (agreed - by_chance) / (everything - by_chance)


def rank_correlation(a: Sequence[float], b: Sequence[float]) -> float | None:
    """Spearman's, with ties sharing their ranks. `None` if either side does not vary."""
    x, y = _same_length(numbers(a, "Values"), numbers(b, "Values"))
    x, y = _centred_ranks(x), _centred_ranks(y)
    spread = sqrt((x @ x) * (y @ y))
    return float(x @ y) / spread if spread else None


def corrected_mean(
    labels: Sequence[float], predicted: Sequence[float], unlabelled: Sequence[float]
) -> Estimate:
    """The mean that labelling every unit would give, if those labelled are a random sample.

    `predicted` is the judge's score of each labelled unit, and `unlabelled` of each other unit.
    The value is that of prediction-powered inference with power tuning (Angelopoulos, Duchi and
    Zrnic 2023, arXiv:2311.01453). Their normal interval is too narrow when few labels happen to
    show none of the judge's errors, so this t interval adds one error in each direction.
    """
    from scipy.special import stdtrit

    truth, guess = _same_length(shares(labels, "Labels"), shares(predicted, "Predictions"))
    rest, count = shares(unlabelled, "Predictions"), truth.size
    if count < 3 or not (weight := _tuned_weight(truth, guess, rest)):
        return mean_score([[label] for label in truth.tolist()])
    errors = truth - weight * guess
    bias = float(errors.mean())
    value = weight * float(rest.mean()) + bias
    squares = float(np.square(errors - bias).sum()) + (1 - bias) ** 2 + (weight + bias) ** 2
    # Over all units, as a few unlabelled ones would tell little of their own variance.
    spread = weight**2 * float(np.concatenate([guess, rest]).var(ddof=1)) / rest.size
    reach = -float(stdtrit(count - 2, ALPHA / 2)) * sqrt(squares / (count - 1) / count + spread)
    low, value, high = (min(1.0, max(0.0, value + side * reach)) for side in (-1, 0, 1))
    return Estimate(value, (low, high), count + rest.size)


def _tuned_weight(truth: Floats, guess: Floats, rest: Floats) -> float:
    """How far to trust the judge: the λ, from 0 to 1, that gives the least variance."""
    variance = float(np.concatenate([guess, rest]).var(ddof=1))
    if not rest.size or variance < ROUNDING:
        return 0.0
    covariance = float((truth - truth.mean()) @ (guess - guess.mean())) / truth.size
    weight = covariance / ((1 + truth.size / rest.size) * variance)
    return min(1.0, weight) if weight > ROUNDING else 0.0


def _centred_ranks(values: Floats) -> Floats:
    _, codes, counts = np.unique(values.round(12), return_inverse=True, return_counts=True)
    ranks: Floats = (np.cumsum(counts) - counts / 2)[codes] - values.size / 2
    return ranks


def _same_length(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    if a.size != b.size:
        raise InputError(
            f"One list has {a.size} values and the other {b.size}. Give them in pairs."
        )
    return a, b
