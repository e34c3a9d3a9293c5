"""Models from observations to actions and values."""

from tfrl.policies.critic import Critic
from tfrl.policies.policy import Policy
from tfrl.policies.stochastic_policy import StochasticPolicy
from tfrl.policies.target import Target
from tfrl.policies.value_policy import ValuePolicy

__all__ = ["Critic", "Policy", "StochasticPolicy", "Target", "ValuePolicy"]
