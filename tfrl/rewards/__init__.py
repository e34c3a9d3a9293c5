"""Models that change the rewards that an agent learns from."""

from tfrl.rewards.icm import ICM
from tfrl.rewards.model import RewardModel

__all__ = ["ICM", "RewardModel"]
