"""What an episode earns: components, each worked out alone, then normalised, weighted and added."""

from manyturn.training.rewards.combining import reward_figures
from manyturn.training.rewards.components import REWARDS
from manyturn.training.rewards.grading import Rewards

__all__ = ["REWARDS", "Rewards", "reward_figures"]
