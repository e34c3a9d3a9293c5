"""The memory that stays after agents are made, fitted and dropped: `python benchmarks/many_agents.py [AGENTS]`."""

import gc
import sys

import psutil

import tfrl

sizes = []
for seed in range(int(sys.argv[1]) if sys.argv[1:] else 10):
    tfrl.PPO("CartPole-v1", seed=seed).fit("CartPole-v1", 2048, verbose=0)
    gc.collect()
    sizes.append(psutil.Process().memory_info().rss / 1e6)
print("MB after each agent:", *(f"{size:.0f}" for size in sizes))
print(f"{(sizes[-1] - sizes[1]) / (len(sizes) - 2):.1f} MB stay for each after the second.")
