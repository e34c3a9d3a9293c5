"""Fills a replay buffer with Atari-sized steps, and prints its memory: `python replay_memory.py 1e6`.

Every frame is new, which is the worst case: a real game repeats some, and those are kept once.
"""

import sys

import numpy as np
import psutil

import tfrl

LENGTH = 200
steps = int(float(sys.argv[1]))
agent = tfrl.DQN("BreakoutNoFrameskip-v4", replay_size=steps)
random = np.random.default_rng(0)
before = psutil.Process().memory_info().rss
for _ in range(steps // LENGTH * 11 // 10):  # A tenth more, so that old steps are overwritten too.
    frames = np.frombuffer(random.bytes((LENGTH + 1) * 84 * 84), "uint8").reshape(-1, 84, 84)
    stacks = frames[np.maximum(np.arange(LENGTH + 1)[:, None] + np.arange(-3, 1), 0)]
    agent.replay.add(tfrl.Episodes(stacks, np.zeros(LENGTH, int), np.zeros(LENGTH), np.arange(LENGTH) == LENGTH - 1))
print(f"{agent.replay}: the process grew by {(psutil.Process().memory_info().rss - before) / 1e9:.2f} GB")
