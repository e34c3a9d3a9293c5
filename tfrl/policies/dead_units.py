"""Finding the features of a torso that no longer respond to the observation."""

import numpy as np

from tfrl import backend
from tfrl.policies.flat import FlatPolicy
from tfrl.policies.policy import Policy

_DEAD = 1e-4
"""A feature counts as constant if its deviation is below this share of the largest feature's size."""


def torso_function(policy: Policy) -> backend.HostFunction:
    """Compiles a function from the leaves of some observations to the torso's features."""
    space = policy.spaces.observation
    specs = FlatPolicy(policy).input_specs(noise=False)[: len(space.leaves)]
    return backend.live_function(
        lambda *leaves: [policy.torso(policy.encoder.encode(space.unflatten(leaves)))], policy.variables, specs
    )


def dead_share(features: np.ndarray) -> float:
    """Returns the share of the columns that are the same in all rows."""
    return float(np.mean(features.std(axis=0) <= _DEAD * abs(features).max()))
