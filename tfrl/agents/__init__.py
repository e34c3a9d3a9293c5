"""One algorithm a file."""

from tfrl.agents.a2c import A2C
from tfrl.agents.agent import Agent
from tfrl.agents.bc import BC
from tfrl.agents.c51 import C51
from tfrl.agents.continuous import ContinuousAgent
from tfrl.agents.dqn import DQN
from tfrl.agents.gail import GAIL
from tfrl.agents.icm import ICM
from tfrl.agents.impala import IMPALA
from tfrl.agents.iql import IQL
from tfrl.agents.loading import load
from tfrl.agents.on_policy import OnPolicyAgent
from tfrl.agents.ppo import PPO
from tfrl.agents.pqn import PQN
from tfrl.agents.reward_model import RewardModel
from tfrl.agents.sac import SAC
from tfrl.agents.sb3 import from_sb3
from tfrl.agents.td3 import TD3
from tfrl.agents.td7 import TD7
from tfrl.agents.value_based import ValueAgent
from tfrl.backend.batch import Batch
from tfrl.settings import Setting

__all__ = [
    "A2C",
    "BC",
    "C51",
    "DQN",
    "GAIL",
    "ICM",
    "IMPALA",
    "IQL",
    "PPO",
    "PQN",
    "SAC",
    "TD3",
    "TD7",
    "Agent",
    "Batch",
    "ContinuousAgent",
    "OnPolicyAgent",
    "RewardModel",
    "Setting",
    "ValueAgent",
    "from_sb3",
    "load",
]
