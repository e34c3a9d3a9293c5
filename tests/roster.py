"""The agents that the conformance suite runs on. An algorithm joins by its name and settings that keep it quick."""

import keras
import numpy as np

from tfrl.agents import ALGORITHMS

SMALL = {
    "ppo": {"network": (16,), "rollout_steps": 32, "passes": 4, "learning_rate": 3e-3},
}


def small(algorithm, env, **settings):
    """Makes a small, seeded agent from an algorithm's name, or from a subclass of PPO."""
    cls, name = (ALGORITHMS[algorithm], algorithm) if isinstance(algorithm, str) else (algorithm, "ppo")
    return cls(env, **{"seed": 0, **SMALL[name], **settings})


def state_of(agent):
    """Every number that an agent has learned."""
    return [np.array(variable.numpy()) for variable in [*agent.weights, *agent.optimizer.variables]]


def assert_same(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b)


def differ(first, second):
    return any(not np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def tfp_seed():
    """A stateless seed for TensorFlow Probability, in the form that the backend takes."""
    return keras.ops.zeros(2, "uint32" if keras.backend.backend() == "jax" else "int32")
