"""Action heads: from a torso's features to a distribution, a sample and the env's action."""

from tfrl.distributions.action_head import ActionHead
from tfrl.distributions.gaussian import Gaussian

__all__ = ["ActionHead", "Gaussian"]
