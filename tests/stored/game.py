"""A run on an Atari game with the default settings, which have changed since.

The first release wrote it into `1b/game`, with `python -m tests.stored.game`.
"""

from pathlib import Path

import keras
import numpy as np

import tfrl

FOLDER = Path(__file__).parent / "1b" / "game"
GAME = "PongNoFrameskip-v4"


def make():
    return tfrl.PPO(tfrl.envs.make(GAME, screen_size=6, stack_size=2), seed=0, network=keras.layers.Flatten())


def run(backup, steps):
    agent = make()
    agent.fit(GAME, steps, epochs=1, num_envs=2, callbacks=[tfrl.callbacks.Backup(backup, keep=True)], verbose=0)
    return agent


def frames():
    return np.random.default_rng(0).integers(256, size=(5, 2, 6, 6), dtype="uint8")


if __name__ == "__main__":
    trained = run(FOLDER, 2048)
    np.save(FOLDER / "values.npy", trained.value(frames()))
