"""A PettingZoo probe with known values. As a module with `parallel_env`, it is also `pettingzoo:tests.envs.relay`."""

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

SHIFTS = {"early": (0, 2, True), "cut": (0, 3, False), "late": (1, 5, True), "never": (9, 9, True)}
"""The steps after which each agent joins and leaves, and whether that is a termination."""


class Relay(ParallelEnv):
    """An agent sees its place among the others and the time, and gets 1 a step. `cut` alone never sees time pass."""

    possible_agents = tuple(SHIFTS)
    state_space = gym.spaces.Box(0, 9, (1,))
    render_mode = "rgb_array"

    def __init__(self, shifts=SHIFTS, render_mode=None):
        self.shifts, self.possible_agents, self.played = shifts, list(shifts), []

    def observation_space(self, agent):
        return gym.spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = self.on_shift()
        return self.observe(self.agents), self.infos(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents != []
        assert all(action in self.action_space(name) for name, action in actions.items())
        self.played.append(actions)
        self.time += 1
        self.agents = self.on_shift()
        names = list(dict.fromkeys([*actions, *self.agents]))
        ends = [
            {name: name not in self.agents and self.shifts[name][2] == way for name in names} for way in (True, False)
        ]
        rewards = {name: 1.0 if name in actions else 100.0 for name in names}
        return self.observe(names), rewards, *ends, self.infos(names)

    def on_shift(self):
        return [name for name, (start, stop, _) in self.shifts.items() if start <= self.time < stop]

    def observe(self, names):
        return {name: np.float32([self.possible_agents.index(name), self.time * (name != "cut")]) for name in names}

    def infos(self, names):
        return {
            name: {"action_mask": (np.arange(3) == self.time % 3) & (name in self.agents), "time": self.time}
            for name in names
        }

    def state(self):
        return np.float32([self.time])

    def render(self):
        return np.full((8, 8, 3), 40 * self.time, "uint8")


parallel_env = Relay
