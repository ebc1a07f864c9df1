"""Rewards and costs that can be read off the episode."""

from manyturn.core.episodes import Episode
from manyturn.training.recipe import Amount
from manyturn.training.rewards.case import Case
from manyturn.training.samples import sampled


def environment(case: Case) -> float | list[float]:
    """Each turn's reward from the environment; if it gave none, the score on the last turn."""
    rewards = case.episode.rewards
    return rewards if any(rewards) else case.outcome


def outcome(case: Case) -> float:
    """The episode's score, on the last turn."""
    return case.outcome


def turn_cost(episode: Episode, *, cost: Amount = 0.01) -> list[float]:
    """A cost for each reply, tool steps included."""
    return [-cost] * len(episode.turns)


def token_cost(episode: Episode, *, cost: Amount = 0.001) -> list[float]:
    """A cost for each token that the policy sampled."""
    rewards = [0.0] * len(episode.turns)
    for turn, _, tokens in sampled(episode):
        rewards[turn] -= cost * len(tokens.ids)
    return rewards


def void(case: Case, *, penalty: Amount = 0.1) -> list[float]:
    """A penalty for each reply in which the environment found no move and no answer."""
    return [-penalty * step.void for step in case.steps]


def cut_off(episode: Episode, *, penalty: Amount = 0.5) -> list[float]:
    """A penalty for each reply that the token cap cut short."""
    return [-penalty * turn.truncated for turn in episode.turns]
