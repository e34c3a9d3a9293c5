"""Two players race for coins. A policy plays both sides, is frozen as an export, and then learns to beat that."""

import sys

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

import tfrl

MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])


class Coins(ParallelEnv):
    """Three coins lie on a 7×7 board. Whoever steps on one first gains a point, and the other loses one."""

    possible_agents = "red", "blue"

    def observation_space(self, agent):
        return gym.spaces.Box(-6, 6, (8,))

    def action_space(self, agent):
        return gym.spaces.Discrete(len(MOVES))

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "random"):
            self.random = np.random.default_rng(seed)
        self.agents, self.steps = list(self.possible_agents), 0
        self.places, self.coins = self.random.integers(7, size=(2, 2)), self.random.integers(7, size=(3, 2))
        return self.observe(), {name: {} for name in self.agents}

    def step(self, actions):
        names, self.steps = self.possible_agents, self.steps + 1
        self.places = np.clip(self.places + MOVES[[actions[name] for name in names]], 0, 6)
        taken = (self.places[:, None] == self.coins).all(axis=-1)
        self.coins[taken.any(axis=0)] = self.random.integers(7, size=(taken.any(axis=0).sum(), 2))
        lead = float(taken[0].sum() - taken[1].sum())
        self.agents = [] if self.steps == 40 else self.agents
        flags = dict.fromkeys(names, False), dict.fromkeys(names, not self.agents)
        return self.observe(), dict(zip(names, (lead, -lead), strict=True)), *flags, {name: {} for name in names}

    def observe(self):
        """Each player sees where the coins are from its own place, the nearest first, and then its rival."""

        def view(own, rival):
            coins = sorted(self.coins - own, key=lambda way: abs(way).sum())
            return np.float32([*coins, rival - own]).ravel()

        return {"red": view(*self.places), "blue": view(*self.places[::-1])}


def main(seed=0):
    agent = tfrl.PPO(Coins, seed=seed, gamma=0.9)
    agent.fit(Coins, 20_000, verbose=0)
    frozen = tfrl.runtime.load(agent.export("coins.tflite"))

    match = tfrl.envs.team(Coins, ["red"], others=frozen)
    before = tfrl.evaluate(agent, match, 200, seed=0)["episode_return"]
    agent.fit(match, 80_000, verbose=0)
    after = tfrl.evaluate(agent, match, 200, seed=0)["episode_return"]
    print(f"Mean return against its frozen export: {before:.2f} at first, and {after:.2f} after training against it")
    return before, after


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
