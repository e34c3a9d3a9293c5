"""Models from observations to actions and values."""

from tfrl.policies.action_critic import ActionCritic
from tfrl.policies.critic import Critic
from tfrl.policies.deterministic_policy import DeterministicPolicy
from tfrl.policies.flat import FlatPolicy
from tfrl.policies.policy import Policy
from tfrl.policies.stochastic_policy import StochasticPolicy
from tfrl.policies.target import Target
from tfrl.policies.value_policy import ValuePolicy

__all__ = [
    "ActionCritic",
    "Critic",
    "DeterministicPolicy",
    "FlatPolicy",
    "Policy",
    "StochasticPolicy",
    "Target",
    "ValuePolicy",
]
