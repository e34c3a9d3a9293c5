"""Seconds from starting Python to a solved CartPole, and to 200,000 HalfCheetah steps: `python cold_start.py PEERS`."""

import collections
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time

from workloads import WORKLOADS, peak_megabytes

TASKS = {"ppo-cartpole-8": (1_000_000, 475, [1, 2, 3]), "ppo-cheetah-8": (200_000, None, [1])}
"""The most steps, the mean return of 20 training episodes in a row that ends the run, and the seeds."""


def leave(status):
    print(peak_megabytes(), flush=True)
    os._exit(status)


def train(name, library, seed):
    import gymnasium as gym

    workload, (steps, solved, _) = WORKLOADS[name], TASKS[name]
    returns = collections.deque([0] * 20, 20)

    class Watched(gym.wrappers.RecordEpisodeStatistics):
        def step(self, action):
            *_, info = result = super().step(action)
            if "episode" in info:
                returns.append(info["episode"]["r"])
                if statistics.mean(returns) >= solved:
                    leave(0)
            return result

    def make():
        return Watched(gym.make(workload.env)) if solved else gym.make(workload.env)

    agent = importlib.import_module(library).PPO
    if library == "tfrl":
        agent(make, seed=seed, **workload.ours).fit(make, steps, num_envs=workload.num_envs, verbose=0)
    else:
        from stable_baselines3.common.vec_env import DummyVecEnv

        agent("MlpPolicy", DummyVecEnv([make] * workload.num_envs), seed=seed, **workload.theirs).learn(steps)
    leave(bool(solved))


def measure(name, seed, library, variables):
    """Returns the seconds and the peak megabytes of a new process."""
    python, started = sys.executable if library == "tfrl" else sys.argv[1], time.perf_counter()
    command = [python, __file__, name, library, str(seed)]
    peak = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True).stdout.split()[-1]
    return time.perf_counter() - started, float(peak)


if len(sys.argv) > 2:
    train(sys.argv[1], sys.argv[2], int(sys.argv[3]))
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
with tempfile.TemporaryDirectory() as kept:
    ON_JAX = {"KERAS_BACKEND": "jax"}
    KEPT_BY_JAX = {"JAX_COMPILATION_CACHE_DIR": kept, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    WAYS = {
        "Stable-Baselines3": ("stable_baselines3", {}),
        "SBX": ("sbx", {}),
        "tfrl on TensorFlow": ("tfrl", {}),
        "the same, with kept code": ("tfrl", {"TF_XLA_FLAGS": f"--tf_xla_persistent_cache_directory={kept}"}),
        "tfrl on JAX": ("tfrl", ON_JAX),
        "the same on JAX, with kept code": ("tfrl", ON_JAX | KEPT_BY_JAX),
    }
    print("| workload | library | seconds | peak MB |\n| --- | --- | --- | --- |")
    for name in TASKS:
        # Seed 0 is not reported. With it Python compiles the modules that it imports, and the backend keeps its code.
        _, *rounds = ([measure(name, seed, *way) for way in WAYS.values()] for seed in [0, *TASKS[name][2]])
        for way, runs in zip(WAYS, zip(*rounds, strict=True), strict=True):
            times, peaks = zip(*runs, strict=True)
            print(f"| {name} | {way} | {', '.join(f'{each:.1f}' for each in times)} | {max(peaks):,.0f} |", flush=True)
