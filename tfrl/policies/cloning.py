"""How well a distribution fits actions that are to be copied."""

from typing import Any

import numpy as np
from keras import ops

from tfrl.backend import Logs, Tensor
from tfrl.core import Nest, Space
from tfrl.policies.product import Product
from tfrl.policies.squashed import Squashed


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


def agreement(space: Space, greedy: Nest, samples: Nest) -> Logs:
    """Returns for each row whether all choices are the same, and the Boxes' mean error where the bounds are ±1."""
    same, errors = [], []
    for leaf, ours, theirs in zip(space.leaves, space.flatten(greedy), space.flatten(samples), strict=True):
        ours, theirs = (ops.reshape(ops.cast(each, "float32"), (-1, leaf.size)) for each in (ours, theirs))
        if leaf.kind == "Box":
            limits = np.where(leaf.bounded.ravel(), 1, np.inf).astype("float32")
            errors.append(ops.abs(ops.clip(ours, -limits, limits) - theirs))
        else:
            same.append(ops.equal(ours, theirs))
    logs = {"accuracy": ops.all(ops.concatenate(same, -1), axis=-1)} if same else {}
    return logs | ({"action_error": ops.concatenate(errors, -1)} if errors else {})
