"""Backups of runs whose call makes another agent today.

`python -m tests.stored.runs NAME` writes a folder's, with the release that it is named after. Beside each backup are
the agent's values, and its values after that release has gone on from the backup.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import tfrl
from tests.probes import Sampled, stacked

HERE, STEPS = Path(__file__).parent, 320
QUICK = {"seed": 0, "network": 2, "learning_rate": 1e-2}
SHARED = QUICK | {"share_network": True}
RUNS = {
    "1c/keys": (Dict({f"key_{index:02}": Box(-1, 1, (1,)) for index in range(13)}), tfrl.A2C, lambda: SHARED),
    "1c/grid": (Box(0, 255, (5, 5, 3), "uint8"), tfrl.A2C, lambda: SHARED),
    "2b/float_image": (Box(0, 1, (8, 8)), tfrl.A2C, lambda: SHARED | {"curiosity": tfrl.ICM(network=2, width=2)}),
    "2b/c51": (Box(-1, 1, (2,)), tfrl.C51, lambda: QUICK | {"warmup_steps": 64, "replay_size": 1000}),
}


def env_of(name):
    return lambda: Sampled(RUNS[name][0], Discrete(2))


def make(name):
    _, algorithm, settings = RUNS[name]
    return algorithm(env_of(name), **settings())


def run(name, backup, steps):
    agent = make(name)
    agent.fit(env_of(name), steps, epochs=1, callbacks=[tfrl.callbacks.Backup(backup, keep=True)], verbose=0)
    return agent


def values(name, agent):
    return agent.value(stacked([env_of(name)().reset(seed=seed)[0] for seed in range(5)]))


if __name__ == "__main__":
    for name in (name for name in RUNS if name.startswith(sys.argv[1])):
        before = values(name, run(name, HERE / name, STEPS))
        (HERE / name / "backup.lock").unlink(missing_ok=True)
        with tempfile.TemporaryDirectory() as parent:
            after = values(name, run(name, shutil.copytree(HERE / name, Path(parent, "backup")), 3 * STEPS))
        np.save(HERE / name / "values.npy", [before, after])
