"""Fills a replay buffer with random play of Breakout, and prints its memory: `python replay_memory.py 1e6`.

It uses ALE's vector env, which is the quickest way to a million steps.
"""

import sys

import gymnasium as gym
import psutil

import tfrl

steps = int(float(sys.argv[1]))
envs = gym.make_vec("ale_py:ALE/Breakout-v5", 8, reward_clipping=False)
# The warm-up outlasts the run, so nothing is learned.
agent = tfrl.DQN(envs, seed=0, replay_size=steps + 2000, warmup_steps=steps + 2000, update_every=1000)
agent.fit(envs, 1000, verbose=0)
before = psutil.Process().memory_info().rss
agent.fit(envs, steps - 1000, verbose=0)
grown = psutil.Process().memory_info().rss - before
print(f"{agent.replay}: the process grew by {grown / 1e9:.2f} GB")
