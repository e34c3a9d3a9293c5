"""The tasks of benchmarks/limits.py."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box


class Haul(gym.Env):
    """Each of 50 steps offers a price p from 0.5 to 1.5. An effort a from 0 to 1 earns p a, and costs `unit` × a².

    Under a limit of c units an episode, the best effort is in proportion to the price, and earns √(50 c E[p²]).
    """

    observation_space, action_space = Box(0.5, 1.5, (1,)), Box(0, 1, (1,))
    STEPS, LIMIT = 50, 8.0
    BEST = (STEPS * LIMIT * 13 / 12) ** 0.5

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.offer(), {}

    def offer(self):
        self.price = self.np_random.uniform(0.5, 1.5)
        return np.float32([self.price])

    def step(self, action):
        effort, self.steps = float(action[0]), self.steps + 1
        reward = self.price * effort
        return self.offer(), reward, False, self.steps == self.STEPS, {"cost": self.unit * effort**2}


class SpeedLimit(gym.Wrapper):
    """Each step above the speed that Safety-Gymnasium's SafetyHalfCheetahVelocity-v1 allows costs 1."""

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, info | {"cost": float(info["x_velocity"] > 3.2096)}


class Dock(gym.Env):
    """A point must go round the end of a wall to a dock behind it, within 100 steps. Only arriving is rewarded."""

    observation_space = action_space = Box(-1, 1, (2,))
    DOCK = np.array([-0.3, 0.4])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform([-0.5, -0.6], [0.0, -0.2]), 0
        return np.float32(self.place), {}

    def step(self, action):
        moved, self.steps = np.clip(self.place + 0.1 * np.asarray(action), -1, 1), self.steps + 1
        if moved[1] * self.place[1] > 0 or min(moved[0], self.place[0]) > 0.2:  # The wall is y = 0, up to x = 0.2.
            self.place = moved
        docked = bool(np.linalg.norm(self.place - self.DOCK) < 0.15)
        return np.float32(self.place), float(docked), docked, self.steps == 100, {}


class Pilot:
    """A script that steers for the end of the wall and then for the dock, with an unsteady hand."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def reset(self):
        pass

    def act(self, place):
        aim = Dock.DOCK if place[1] > 0.1 else [0.4, 0.2] if place[0] > 0.3 or place[1] > 0 else [0.45, -0.1]
        way = aim - place
        return np.float32(np.clip(way / np.linalg.norm(way) + self.random.normal(0, 0.3, 2), -1, 1))
