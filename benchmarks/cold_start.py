"""Seconds from starting Python to a solved CartPole, and to 200,000 HalfCheetah steps: `python cold_start.py PEERS`."""

import collections
import importlib
import os
import statistics
import subprocess
import sys
import time

from workloads import WORKLOADS

LIBRARIES = {"stable_baselines3": "Stable-Baselines3", "sbx": "SBX", "tfrl": "tfrl"}
TASKS = {"ppo-cartpole-8": (1_000_000, 475, [1, 2, 3]), "ppo-cheetah-8": (200_000, None, [1])}
"""The most steps, the mean return of 20 training episodes in a row that ends the run, and the seeds."""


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
                    os._exit(0)
            return result

    def make():
        return Watched(gym.make(workload.env)) if solved else gym.make(workload.env)

    agent = importlib.import_module(library).PPO
    if library == "tfrl":
        agent(make, seed=seed, **workload.ours).fit(make, steps, num_envs=workload.num_envs, verbose=0)
    else:
        from stable_baselines3.common.vec_env import DummyVecEnv

        agent("MlpPolicy", DummyVecEnv([make] * workload.num_envs), seed=seed, **workload.theirs).learn(steps)
    os._exit(bool(solved))


def seconds(name, library, seed):
    python, started = sys.executable if library == "tfrl" else sys.argv[1], time.perf_counter()
    subprocess.run([python, __file__, name, library, str(seed)], check=True)
    return time.perf_counter() - started


if len(sys.argv) > 2:
    train(sys.argv[1], sys.argv[2], int(sys.argv[3]))
# Not timed: a virtualenv's first run also compiles the modules that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
for library in LIBRARIES:
    seconds("ppo-cartpole-8", library, 0)
print(f"| workload | {' | '.join(LIBRARIES.values())} |\n| --- | --- | --- | --- |")
for name, (*_, seeds) in TASKS.items():
    times = zip(*([seconds(name, library, seed) for library in LIBRARIES] for seed in seeds), strict=True)
    print(f"| {name} | {' | '.join(', '.join(f'{each:.0f}' for each in own) for own in times)} |", flush=True)
