"""What an episode earns: components, worked out alone, then standardised, weighted and added."""

from manyturn.training.rewards.combining import reward_figures
from manyturn.training.rewards.components import REWARDS
from manyturn.training.rewards.grading import Rewards

__all__ = ["REWARDS", "Rewards", "reward_figures"]
