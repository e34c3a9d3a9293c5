"""One algorithm a file."""

from tfrl.agents.a2c import A2C
from tfrl.agents.bc import BC
from tfrl.agents.c51 import C51
from tfrl.agents.dqn import DQN
from tfrl.agents.gail import GAIL
from tfrl.agents.impala import IMPALA
from tfrl.agents.iql import IQL
from tfrl.agents.loading import load
from tfrl.agents.ppo import PPO
from tfrl.agents.pqn import PQN
from tfrl.agents.sac import SAC
from tfrl.agents.sb3 import from_sb3
from tfrl.agents.td3 import TD3
from tfrl.agents.td7 import TD7

__all__ = ["A2C", "BC", "C51", "DQN", "GAIL", "IMPALA", "IQL", "PPO", "PQN", "SAC", "TD3", "TD7", "from_sb3", "load"]
