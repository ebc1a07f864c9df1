"""An episode on its way from the sampler to the loss."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from msgspec import Struct

from manyturn.core.calls import Tokens
from manyturn.core.episodes import Episode, Step
from manyturn.runs.tokens import sampled as sampled

Figures: TypeAlias = dict[str, float]
PerTurn: TypeAlias = tuple[float | tuple[float, ...], ...]
"""For each turn a number, or one for each of its sampled tokens."""


class Sample(Struct, frozen=True):
    """Each stage fills in its fields and passes the sample on."""

    episode: Episode
    """With its task, arm, repeat and branch."""
    steps: tuple[Step, ...]
    """The environment's opening, then its answer to each turn."""
    group: int
    tree: int = 0
    only_turn: int | None = None
    """The index of the one turn to train, if not all."""
    components: tuple[tuple[float, ...], ...] = ()
    """Each reward component's value at each turn, before weights and standardising."""
    rewards: tuple[float, ...] = ()
    left_out: str = ""
    """Why it carries no loss: `unscored`, `flat`, or the name of a filter."""
    in_baseline: bool = True
    advantages: PerTurn = ()
    value_targets: PerTurn = ()
    weights: tuple[float, ...] = ()
    """Of each turn, if they are not all 1. A turn of weight 0 is only context."""
    label: float = 0.0
    """1 for the better side of a pair or a good episode, and -1 for the worse or a bad one."""
    reference: PerTurn = ()
    """The starting model's log-probabilities, if they are known already."""
    teacher_prompts: tuple[tuple[int, ...], ...] = ()
    """For each turn that carries loss, the ids that a teacher sees in place of the history."""
    mismatched: "Sample | None" = None
    """Its prompts with another sample's replies."""


def trained(sample: Sample) -> list[tuple[int, int, Tokens]]:
    """Those of `sampled` that carry loss."""
    calls = () if sample.left_out else sampled(sample.episode)
    return [
        (turn, index, tokens)
        for turn, index, tokens in calls
        if sample.only_turn in (None, turn) and (not sample.weights or sample.weights[turn])
    ]


def per_call(
    sample: Sample, amounts: PerTurn
) -> Iterator[tuple[int, int, Tokens, Sequence[float]]]:
    """Each of `trained`, with the amount that falls to each of its tokens."""
    used: dict[int, int] = defaultdict(int)
    for turn, index, tokens in trained(sample):
        amount, start, size = amounts[turn], used[turn], len(tokens.ids)
        used[turn] += size
        own = amount[start : start + size] if isinstance(amount, tuple) else [amount] * size
        yield turn, index, tokens, own


def by_group(samples: Iterable[Sample]) -> dict[int, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.group].append(sample)
    return dict(groups)
