"""How long SAC leaves a real-time env waiting between an observation and its action, with `update_every="episode"`."""

import time

import gymnasium as gym
import numpy as np

import tfrl


class Stopwatch(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("Pendulum-v1"))
        self.waits = []

    def reset(self, **options):
        return self.observed(self.env.reset(**options))

    def step(self, action):
        self.waits.append(time.perf_counter() - self.since)
        return self.observed(self.env.step(action))

    def observed(self, result):
        self.since = time.perf_counter()
        return result


for name, gaussian in {"default": None, "gSDE": tfrl.Gaussian(sde_steps=8)}.items():
    env = Stopwatch()
    tfrl.SAC(env, seed=0, update_every="episode", gaussian=gaussian).fit(env, 4000, verbose=0)
    median, high, longest = np.percentile(env.waits, [50, 99, 100]) * 1e3
    print(f"{name}: median {median:.2f} ms, 99th percentile {high:.2f} ms, longest {longest:.2f} ms")
