"""The one `keras.Model` base of every agent."""

from tfrl.agent.agent import Agent
from tfrl.agent.learner import Learner

__all__ = ["Agent", "Learner"]
