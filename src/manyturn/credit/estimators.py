"""Estimators that need no critic. Each names what it needs, and gives a row for each episode."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from manyturn.core.hashing import as_builtin, digest
from manyturn.credit.scaling import (
    Floats,
    Labels,
    Rows,
    Share,
    Weight,
    centred,
    discounted,
    like,
    standardised,
    within,
)


def grpo(rewards: Rows, groups: Labels) -> Rows:
    """The z-score of an episode's total reward in its group.

    Shao et al., "DeepSeekMath".
    """
    return _for_each_turn(rewards, within(groups, _totals(rewards), standardised))


def dr_grpo(rewards: Rows, groups: Labels) -> Rows:
    """An episode's total reward, less its group's mean.

    Liu et al., "Understanding R1-Zero-Like Training".
    """
    return _for_each_turn(rewards, within(groups, _totals(rewards), centred))


def rloo(rewards: Rows, groups: Labels) -> Rows:
    """An episode's total reward, less the mean of its group's others.

    Ahmadian et al., "Back to Basics".
    """

    def against_others(totals: Floats) -> Floats:
        return centred(totals) * (len(totals) / max(1, len(totals) - 1))

    return _for_each_turn(rewards, within(groups, _totals(rewards), against_others))


def discounted_return(rewards: Rows, *, gamma: Share = 1.0) -> Rows:
    """Each turn's discounted return, with no baseline."""
    return [discounted(row, gamma) for row in rewards]


def rebn(rewards: Rows, *, gamma: Share = 1.0) -> Rows:
    """Each turn's return, standardised over the batch.

    Liu et al., "GEM: A Gym for Agentic LLMs". It takes the population's deviation.
    """
    returns = _returns(rewards, gamma)
    return like(rewards, centred(returns) / (returns.std() + 1e-9))


def mt_grpo(rewards: Rows, groups: Labels, *, weight: Weight = 1.0) -> Rows:
    """The outcome's z-score, plus those of the rewards on the way to it.

    The last turn's reward is the outcome. Any other counts for its turn and those before.
    """
    outcomes = within(groups, np.array([row[-1] for row in rewards]), standardised)
    earlier = [row[:-1] for row in rewards]
    scaled = within(_turn_labels(earlier, groups), np.concatenate(earlier), standardised)
    return [
        outcome + weight * discounted(np.append(row, 0.0), 1.0)
        for outcome, row in zip(outcomes, like(earlier, scaled), strict=True)
    ]


def gigpo(
    rewards: Rows,
    groups: Labels,
    states: Sequence[Sequence[Any]],
    *,
    gamma: Share = 0.95,
    weight: Weight = 1.0,
    standardise: bool = False,
    by_turn: bool = False,
) -> Rows:
    """An episode against its group, plus a turn against others from the same state.

    Feng et al., "Group-in-Group Policy Optimization for LLM Agent Training".
    """
    scale, totals = standardised if standardise else centred, _totals(rewards)
    if by_turn:
        owners = [group for group, _ in _turn_labels(rewards, groups)]
        episodes = within(owners, np.concatenate(_for_each_turn(rewards, totals)), scale)
    else:
        episodes = np.concatenate(_for_each_turn(rewards, within(groups, totals, scale)))
    steps = [(group, _key(each)) for group, row in zip(groups, states, strict=True) for each in row]
    return like(rewards, episodes + weight * within(steps, _returns(rewards, gamma), scale))


def tree_grpo(rewards: Rows, groups: Labels, trees: Labels) -> Rows:
    """An episode's z-score in its tree, plus that in its group.

    Ji et al., "Tree Search for LLM Agent Reinforcement Learning".
    """
    totals = _totals(rewards)
    in_tree = within(zip(groups, trees, strict=True), totals, standardised)
    return _for_each_turn(rewards, in_tree + within(groups, totals, standardised))


def turn_batch(rewards: Rows, groups: Labels, *, gamma: Share = 1.0, alpha: Share = 0.5) -> Rows:
    """A mix of a return's z-scores at its turn in the group, and over the batch."""
    returns = _returns(rewards, gamma)
    at_turn = within(_turn_labels(rewards, groups), returns, standardised)
    return like(rewards, alpha * at_turn + (1 - alpha) * standardised(returns))


def _totals(rewards: Rows) -> Floats:
    return np.array([row.sum() for row in rewards])


def _returns(rewards: Rows, gamma: float) -> Floats:
    return np.concatenate(discounted_return(rewards, gamma=gamma))


def _for_each_turn(rewards: Rows, values: Floats) -> Rows:
    return [np.full(len(row), value) for row, value in zip(rewards, values, strict=True)]


def _turn_labels(rows: Rows, groups: Labels) -> list[tuple[Any, int]]:
    return [(group, at) for group, row in zip(groups, rows, strict=True) for at in range(len(row))]


def _key(state: Any) -> Any:
    """States are often JSON or arrays, which do not hash by their content."""
    state = as_builtin(state)
    return digest(state) if isinstance(state, dict | list) else state
