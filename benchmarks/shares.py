"""A workload's shares of time in the update and the envs, and of the peak arithmetic: `python shares.py WORKLOAD`."""

import runpy
import sys
import time
import timeit

import gymnasium as gym
import numpy as np
import workloads

from tfrl.backend.engine import Engine
from tfrl.envs.batch import EnvBatch

spent = {"the update": 0.0, "the envs": 0.0}

FIRST_LAYER = 20 * 20 * 32 * 256
NATURE_CNN = FIRST_LAYER + 9 * 9 * 64 * 512 + 7 * 7 * 64 * 576 + 3136 * 512
"""The multiplications of one forward pass."""


def operations(workload):
    """Returns an update's arithmetic for each env step. A weight takes 2 operations forward, and 4 backward."""
    ours, weights, spared = workload.ours, NATURE_CNN, 2 * FIRST_LAYER  # The pixels need no gradient.
    if "NoFrameskip" not in workload.env:
        (first, second), spared = ours["network"], 0
        weights = gym.make(workload.env).observation_space.shape[0] * first + first * second + second
    if workload.algorithm == "PPO":
        return (1 if ours.get("share_network") else 2) * (ours["passes"] * (6 * weights - spared) + 2 * weights)
    # SAC trains two critics and the policy, runs both targets and the policy ahead, and differentiates the critics.
    each = {"DQN": 6 + 2, "SAC": 3 * 6 + 3 * 2 + 2 * 4}[workload.algorithm]
    return (each * weights - spared) * ours["batch_size"] * ours["updates_per_step"]


def peak():
    """Returns the operations a second in a large product of matrices, on all cores."""
    matrix = np.ones((3000, 3000), "float32")
    return 2 * 3000**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=3))


def timed(function, part):
    def call(*arguments, **options):
        started = time.perf_counter()
        result = function(*arguments, **options)
        spent[part] += time.perf_counter() - started
        return result

    return call


class Shares(workloads.Clock):
    def mark(self, env_steps):
        if not self.marks:
            spent.update(dict.fromkeys(spent, 0.0))
        super().mark(env_steps)

    def report(self):
        (first, begun), (last, ended) = self.marks[0], self.marks[-1]
        shares = ", ".join(f"{seconds / (ended - begun):.0%} in {part}" for part, seconds in spent.items())
        print(f"{1e6 * (ended - begun) / (last - first):,.0f} µs a step: {shares}")
        speed, most = operations(workloads.WORKLOADS[sys.argv[1]]) * (last - first) / spent["the update"], peak()
        print(f"The update does {speed / 1e9:.0f} GFLOP/s, which is {speed / most:.0%} of {most / 1e9:.0f}.")


Engine.run, EnvBatch.step = timed(Engine.run, "the update"), timed(EnvBatch.step, "the envs")
workloads.Clock = Shares
runpy.run_module("time_tfrl")
