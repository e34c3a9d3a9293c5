"""One algorithm a file."""

from tfrl.agents.a2c import A2C
from tfrl.agents.bc import BC
from tfrl.agents.c51 import C51
from tfrl.agents.dqn import DQN
from tfrl.agents.gail import GAIL
from tfrl.agents.impala import IMPALA
from tfrl.agents.loading import load
from tfrl.agents.ppo import PPO
from tfrl.agents.sac import SAC
from tfrl.agents.td3 import TD3

ALGORITHMS = {
    "ppo": PPO,
    "a2c": A2C,
    "impala": IMPALA,
    "dqn": DQN,
    "c51": C51,
    "sac": SAC,
    "td3": TD3,
    "gail": GAIL,
    "bc": BC,
}
"""The agents by the names that the command line uses."""

__all__ = ["A2C", "ALGORITHMS", "BC", "C51", "DQN", "GAIL", "IMPALA", "PPO", "SAC", "TD3", "load"]
