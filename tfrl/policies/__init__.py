"""Models from observations to actions and values."""

from tfrl.policies.critic import Critic
from tfrl.policies.policy import Policy

__all__ = ["Critic", "Policy"]
