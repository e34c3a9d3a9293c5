"""GAIL's speed against PPO's on the same env, and the time and memory in which a log of a million rows loads."""

import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import tfrl

ENV, STEPS = "CartPole-v1", 6144


def speed(agent, **options):
    return agent.fit(ENV, STEPS, epochs=1, verbose=0, **options).history["steps_per_second"][0]


ppo, gail = tfrl.PPO(ENV, seed=0), tfrl.GAIL(ENV, seed=0)
speed(ppo), speed(gail, demonstrations=tfrl.record(ppo, ENV, 2))
print(f"GAIL runs at {statistics.median(speed(gail) / speed(ppo) for _ in range(5)):.2f} of PPO's speed")

names = [*(f"obs{index}" for index in range(8)), "action0", "action1"]
table = pd.DataFrame(np.random.default_rng(0).normal(size=(10**6, 10)).round(5), columns=names)
table["episode"] = np.arange(len(table)) // 200
with tempfile.TemporaryDirectory() as folder:
    for separator, decimal in ",.", ";,":
        path = Path(folder, "log.csv")
        table.to_csv(path, sep=separator, decimal=decimal, index=False)
        started = time.perf_counter()
        episodes = tfrl.Episodes.load(path)
        seconds = time.perf_counter() - started
        tracemalloc.start()
        tfrl.Episodes.load(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"{episodes} from {path.stat().st_size / 1e6:.0f} MB with {separator}: {seconds:.1f} s, {peak / 1e6:.0f} MB"
        )
