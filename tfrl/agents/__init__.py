"""One algorithm a file."""

from tfrl.agents.a2c import A2C
from tfrl.agents.c51 import C51
from tfrl.agents.dqn import DQN
from tfrl.agents.loading import load
from tfrl.agents.ppo import PPO

ALGORITHMS = {"ppo": PPO, "a2c": A2C, "dqn": DQN, "c51": C51}
"""The agents by the names that the command line uses."""

__all__ = ["A2C", "ALGORITHMS", "C51", "DQN", "PPO", "load"]
