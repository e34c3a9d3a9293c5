"""Agents that a later release builds differently, or that the first one could save but not load.

The first release wrote them into `1b/`, with `python -m tests.stored.cases`. Since it could not load the first, their
pins come from the agents themselves, and not from the files.
"""

import keras
import numpy as np
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.probes import Sampled
from tests.stored.pin import HERE, computed, pin_of

FOLDER = HERE / "1b"
QUICK = {"seed": 0, "network": 4}
REPLAYING = QUICK | {"warmup_steps": 64, "update_every": 64, "batch_size": 16}


def functional():
    inputs = keras.Input((3,))
    hidden = keras.layers.Dense(3, "tanh")(inputs)
    return keras.Model(inputs, keras.layers.Dense(4)(hidden + inputs))


def far():
    """Its observations lie beyond the ten deviations at which a normaliser clips."""
    return Sampled(Box(20, 40, (2,)), Discrete(2))


def faint():
    """Its variances are below the 1e-8 that the first release added to them."""
    return Sampled(Box(-1e-4, 1e-4, (2,)), Discrete(2))


def grid():
    return Sampled(Box(0, 255, (7, 7, 3), "uint8"), Discrete(2))


CASES = {
    "functional": ("Pendulum-v1", lambda env: tfrl.PPO(env, seed=0, network=functional(), rollout_steps=32)),
    "faint": (faint, lambda env: tfrl.PPO(env, **QUICK, rollout_steps=32)),
    "grid": (grid, lambda env: tfrl.A2C(env, **QUICK, share_network=True)),
    "raw_dqn": (far, lambda env: tfrl.DQN(env, **REPLAYING)),
    "raw_sac": ("Pendulum-v1", lambda env: tfrl.SAC(env, **REPLAYING)),
}

if __name__ == "__main__":
    for name, (env, make) in CASES.items():
        agent, path = make(env), FOLDER / f"{name}.keras"
        agent.fit(env, 256, verbose=0)
        agent.save(path)
        tfrl.record(agent, env, steps=12, seed=0).save(path.with_suffix(".npz"))
        if hasattr(agent, "replay"):
            agent.save_weights(FOLDER / f"{name}.weights.h5")
            agent.replay.clear()
        pin_of(path).parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(pin_of(path), **computed(agent, path))
