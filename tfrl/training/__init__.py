"""The thin base of each family of algorithms, and the learner that takes that family from experience to `train_step`.

An algorithm's file imports what it needs from here.
"""

from tfrl.agent import Agent
from tfrl.backend import Logs, Tensor
from tfrl.batch import Batch
from tfrl.settings import Setting
from tfrl.training.continuous import ContinuousAgent
from tfrl.training.on_policy import OnPolicyAgent
from tfrl.training.supervised import SupervisedAgent
from tfrl.training.value_based import ValueAgent

__all__ = [
    "Agent",
    "Batch",
    "ContinuousAgent",
    "Logs",
    "OnPolicyAgent",
    "Setting",
    "SupervisedAgent",
    "Tensor",
    "ValueAgent",
]
