"""How well a distribution fits actions that are to be copied."""

from typing import Any

from tfrl.backend import Tensor
from tfrl.distributions.product import Product
from tfrl.distributions.squashed import Squashed
from tfrl.spaces import Nest


def cloning_log_prob(distribution: Any, samples: Nest) -> Tensor:
    """Returns the log-probability, but for a squashed Gaussian that of the error after the squash, under its normal.

    Before the squash a bound is infinitely far away, so actions near one would outweigh all the others.
    """
    if isinstance(distribution, Product):
        return sum(map(cloning_log_prob, distribution.leaves, distribution.space.flatten(samples)))
    if isinstance(distribution, Squashed):
        normal = distribution.distribution
        return normal.log_prob(normal.mean() + samples - distribution.mode())
    return distribution.log_prob(samples)
