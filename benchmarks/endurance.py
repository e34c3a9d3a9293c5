"""Shows that memory stays flat in a long `fit` and over 100,000 calls of `act`, and what one call costs."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from workloads import peak_megabytes

import tfrl

steps = int(float(sys.argv[1])) if len(sys.argv) > 1 else 2_000_000
agent = tfrl.PPO("CartPole-v1", seed=0)
for _ in range(4):
    agent.fit("CartPole-v1", steps // 4, validation_env="CartPole-v1", verbose=0)
    print(f"fit: peak {peak_megabytes():.0f} MB after {agent.env_steps:,} steps")

with tempfile.TemporaryDirectory() as folder:
    actors = {"agent": agent, ".tflite": tfrl.runtime.load(agent.export(Path(folder, "policy.tflite")))}
observation = np.zeros(4, "float32")
for name, actor in actors.items():
    actor.act(observation)
    before, started = peak_megabytes(), time.perf_counter()
    for _ in range(100_000):
        actor.act(observation)
    print(
        f"act, {name}: {(time.perf_counter() - started) * 10:.0f} µs a call, peak {peak_megabytes() - before:+.0f} MB"
    )
