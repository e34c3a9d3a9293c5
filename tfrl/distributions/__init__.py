"""Action heads: from a torso's features to a distribution, a sample and the env's action."""

from tfrl.distributions.heads import Head, head_for

__all__ = ["Head", "head_for"]
