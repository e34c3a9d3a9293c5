"""Policies of rising quality, and the generated logs of their sampled play. They are made once, into build/logs."""

from pathlib import Path

import numpy as np

import tfrl
from examples.hybrid_actions import Duel

FOLDER = Path("build/logs")
STAGES = 6
_MUJOCO = {"network": (128, 128), "activation": "relu", "batch_size": 256, "gaussian": tfrl.Gaussian(std_init=0.8)}
TASKS = {
    "cartpole": ("CartPole-v1", "PPO", {"learning_rate": 3e-4}, 12_288, 30_000),
    "pendulum": ("Pendulum-v1", "SAC", {"network": (64, 64), "update_every": 32, "final_decay": False}, 7200, 48_000),
    "hopper": ("Hopper-v5", "PPO", _MUJOCO | {"final_decay": False}, 360_000, 120_000),
    "duel": (Duel, "PPO", {}, 49_152, 12_000),
}
"""The env, the algorithm and its settings, the steps of its training, and about those of the log."""


def policies(task):
    """Returns the exports from the stages of one training run."""
    env, algorithm, settings, steps, _ = TASKS[task]
    paths = [FOLDER / f"{task}-{stage}.tflite" for stage in range(STAGES)]
    if not paths[-1].exists():
        import keras

        agent = getattr(tfrl, algorithm)(env, seed=0, **settings)
        export = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: agent.export(paths[epoch], verbose=False))
        agent.fit(env, steps, epochs=STAGES, callbacks=[export], verbose=0)
    return list(map(tfrl.runtime.load, paths))


def log(task, stages=range(STAGES), seed=0):
    """Returns about as many steps from each of these stages, as whole episodes in a random order."""
    env, *_, steps = TASKS[task]
    if not (path := FOLDER / f"{task}-log-{''.join(map(str, stages))}-{seed}.npz").exists():
        played = []
        for stage in stages:
            options = {"steps": steps // len(stages), "deterministic": False, "seed": 10**6 * (1 + 10 * seed + stage)}
            played += tfrl.record(policies(task)[stage], env, **options).split()[:-1]
        tfrl.Episodes.concatenate(played[each] for each in np.random.default_rng(0).permutation(len(played))).save(path)
    return tfrl.Episodes.load(path)
