"""A game agent with three branches of choices and a continuous aim, from a Dict observation to a .tflite file."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import tfrl


class Duel(gym.Env):
    """One shot. It scores only with the right move, weapon and stance for the enemy, and an aim within 2 of it."""

    observation_space = spaces.Dict({"enemy": spaces.MultiDiscrete([3, 3, 2]), "position": spaces.Box(-8, 8, (1,))})
    action_space = spaces.Dict({"choices": spaces.MultiDiscrete([3, 3, 2]), "aim": spaces.Box(-10, 10, (1,))})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        position = self.np_random.uniform(-8, 8, 1).astype("float32")
        self.observation = {"enemy": self.np_random.integers([3, 3, 2]), "position": position}
        return self.observation, {}

    def step(self, action):
        counters = (self.observation["enemy"] + 1) % [3, 3, 2]
        hit = np.array_equal(action["choices"], counters) and abs(action["aim"] - self.observation["position"])[0] < 2
        return copy.deepcopy(self.observation), float(hit), True, False, {}


def main():
    agent = tfrl.PPO(Duel, seed=0)
    agent.fit(Duel, steps=100_000)
    actor = tfrl.runtime.load(agent.export("duel.tflite"))
    print(actor.act({"enemy": [0, 1, 0], "position": [5.0]}))
    print("Mean return:", tfrl.evaluate(actor, Duel, episodes=500, seed=0)["episode_return"])


if __name__ == "__main__":
    main()
