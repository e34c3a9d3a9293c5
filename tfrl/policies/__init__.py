"""Models from observations to actions and values."""

from tfrl.policies.critics import ActionCritic, Critic
from tfrl.policies.flat import FlatPolicy
from tfrl.policies.policy import DeterministicPolicy, Policy, StochasticPolicy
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
