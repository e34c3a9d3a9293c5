"""The base of every agent, and the loops that train it."""

from tfrl.backend import Logs, Tensor
from tfrl.training.agent import Agent
from tfrl.training.batch import Batch
from tfrl.training.continuous import ContinuousAgent
from tfrl.training.off_policy import OffPolicyAgent
from tfrl.training.on_policy import OnPolicyAgent
from tfrl.training.settings import Setting
from tfrl.training.supervised import SupervisedAgent
from tfrl.training.value_based import ValueAgent

__all__ = [
    "Agent",
    "Batch",
    "ContinuousAgent",
    "Logs",
    "OffPolicyAgent",
    "OnPolicyAgent",
    "Setting",
    "SupervisedAgent",
    "Tensor",
    "ValueAgent",
]
