"""The agents that the conformance suite runs on. An algorithm joins by its name and settings that keep it quick."""

from pathlib import Path

import keras
import numpy as np
import pytest

import tfrl
from tfrl.cli.settings import ALGORITHMS

STORED = Path(__file__).parents[1] / "saved_models"
_VALUE = {
    "network": (16,),
    "learning_rate": 1e-2,
    "normalize_observations": True,
    "replay_size": 5000,
    "warmup_steps": 64,
    "target_update_every": 64,
    "epsilon": 0.3,
}
_CONTINUOUS = {
    "network": (16,),
    "learning_rate": 1e-2,
    "normalize_observations": True,
    "replay_size": 5000,
    "warmup_steps": 64,
    "batch_size": 64,
    "update_every": 64,
    "updates_per_step": 0.25,
    "tau": 0.2,
}
SMALL = {
    "ppo": {"network": (16,), "rollout_steps": 32, "passes": 4, "learning_rate": 3e-3},
    "a2c": {"network": (16,), "rollout_steps": 8, "learning_rate": 1e-2},
    "dqn": _VALUE,
    "c51": {**_VALUE, "v_min": -20, "v_max": 20, "atoms": 21},
    "sac": {**_CONTINUOUS, "entropy_weight": 0.001},
    "td3": {**_CONTINUOUS, "exploration_noise": 0.3, "learning_rate": 1e-3},
}
SMALL["td7"] = {**SMALL["td3"], "target_update_every": 16, "tau": 1.0}
SMALL["pqn"] = {**SMALL["ppo"], "batch_size": 64, "epsilon": 0.3}
SMALL |= {"impala": SMALL["a2c"], "gail": SMALL["ppo"], "bc": {"network": (16,), "learning_rate": 1e-2}}
SMALL["iql"] = {"network": (16,), "learning_rate": 1e-2, "batch_size": 64, "min_minibatches": 20, "tau": 0.2}
SMALL["bandit"] = {"network": (16,), "learning_rate": 1e-2, "updates_per_step": 0.25}
SMALL["flowbc"] = {**SMALL["bc"], "network": (16, 16), "batch_size": 32, "chunk_size": 6, "flow_steps": 3, "passes": 1}
IMITATORS = {"gail", "bc", "flowbc", "iql", "bandit"}
"""These learn from recorded episodes, and have suites of their own in agents/."""
DISCRETE_ONLY = {"dqn", "c51", "pqn", "bandit"}
BOX_ONLY = {"td3", "td7"}
SQUASHING = {"sac", *BOX_ONLY}
FIRST_OF_A_FAMILY = {"ppo", "dqn"}
"""`make test` gives these the suite, and the others its `core` tests. Only PPO gets the `costly` ones."""


def under_verify(*values):
    """Returns values of a test's one parameter that only `make verify` runs."""
    return [pytest.param(value, marks=pytest.mark.verify) for value in values]


def under_scores(*values):
    """Returns values of a test's one parameter that only `make scores` runs."""
    return [pytest.param(value, marks=[pytest.mark.verify, pytest.mark.scores]) for value in values]


def small(algorithm, env, **settings):
    """Makes a small, seeded agent from an algorithm's name, or from a subclass of it. Its rate does not decay."""
    cls = getattr(tfrl, ALGORITHMS[algorithm]) if isinstance(algorithm, str) else algorithm
    name = next(
        base.__name__.lower() for base in cls.__mro__ if base.__module__ == f"tfrl.agents.{base.__name__.lower()}"
    )
    return cls(env, **{"seed": 0, "final_decay": False, **SMALL[name], **settings})


def smooth_network(algorithm):
    """Returns the settings of a small network without ReLUs, which may all be dead on a constant observation."""
    if algorithm == "td7":  # Its critics have ELUs.
        return {}
    if algorithm in SQUASHING:  # After a Keras layer, its critics would add two layers of 256.
        return {"activation": "tanh"}
    return {"network": keras.layers.Dense(16, "tanh")}


def forget_replay(agent):
    """Files hold no replay buffer, so an agent that is compared with a loaded one must drop its own."""
    if hasattr(agent, "replay"):
        agent.replay.clear()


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
