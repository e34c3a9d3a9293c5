"""Seconds from starting Python to a solved CartPole: `python benchmarks/cold_start.py PEERS_PYTHON`."""

import collections
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time

from workloads import WORKLOADS, peak_megabytes

WORKLOAD, MOST_STEPS, SEEDS = WORKLOADS["ppo-cartpole-8"], 1_000_000, [1, 2, 3]
SOLVED = 475
"""The mean return of 20 training episodes in a row that ends a run."""


def leave(status):
    print(peak_megabytes(), flush=True)
    os._exit(status)


def train(library, seed):
    import gymnasium as gym

    returns = collections.deque([0] * 20, 20)

    class Watched(gym.wrappers.RecordEpisodeStatistics):
        def step(self, action):
            *_, info = result = super().step(action)
            if "episode" in info:
                returns.append(info["episode"]["r"])
                if statistics.mean(returns) >= SOLVED:
                    leave(0)
            return result

    def make():
        return Watched(gym.make(WORKLOAD.env))

    agent = importlib.import_module(library).PPO
    if library == "tfrl":
        agent(make, seed=seed, **WORKLOAD.ours).fit(make, MOST_STEPS, num_envs=WORKLOAD.num_envs, verbose=0)
    else:
        from stable_baselines3.common.vec_env import DummyVecEnv

        agent("MlpPolicy", DummyVecEnv([make] * WORKLOAD.num_envs), seed=seed, **WORKLOAD.theirs).learn(MOST_STEPS)
    leave(1)


def measure(seed, library, variables):
    """Returns the seconds and the peak megabytes of a new process."""
    python, started = sys.executable if library == "tfrl" else sys.argv[1], time.perf_counter()
    command = [python, __file__, library, str(seed)]
    peak = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True).stdout.split()[-1]
    return time.perf_counter() - started, float(peak)


if len(sys.argv) > 2:
    train(sys.argv[1], int(sys.argv[2]))
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
with tempfile.TemporaryDirectory() as kept:
    ON_JAX = {"KERAS_BACKEND": "jax"}
    KEPT_BY_JAX = {"JAX_COMPILATION_CACHE_DIR": kept, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    WAYS = {
        "Stable-Baselines3": ("stable_baselines3", {}),
        "SBX": ("sbx", {}),
        "tfrl on TensorFlow": ("tfrl", {}),
        "the same, with the cache": ("tfrl", {"TF_XLA_FLAGS": f"--tf_xla_persistent_cache_directory={kept}"}),
        "tfrl on JAX": ("tfrl", ON_JAX),
        "the same on JAX, with the cache": ("tfrl", ON_JAX | KEPT_BY_JAX),
    }
    # Seed 0 is not reported. With it Python compiles the modules that it imports, and the backend keeps its code.
    _, *rounds = ([measure(seed, *way) for way in WAYS.values()] for seed in [0, *SEEDS])
print("| library | seconds | peak MB |\n| --- | --- | --- |")
for way, runs in zip(WAYS, zip(*rounds, strict=True), strict=True):
    times, peaks = zip(*runs, strict=True)
    print(f"| {way} | {', '.join(f'{each:.1f}' for each in times)} | {max(peaks):,.0f} |")
