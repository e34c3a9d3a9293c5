"""One algorithm a file."""

from tfrl.agents.loading import load
from tfrl.agents.ppo import PPO

ALGORITHMS = {"ppo": PPO}
"""The agents by the names that the command line uses."""

__all__ = ["ALGORITHMS", "PPO", "load"]
