"""A maze whose one reward is too far away to find by chance. PPO finds it with ICM, and not without.

`python curiosity.py 5` runs five seeds, and draws `curiosity.png`.
"""

import sys

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

import tfrl

PLAN = (
    "S..........",
    "##########.",
    "...........",
    ".##########",
    "...........",
    "##########.",
    "...........",
    ".##########",
    "..........G",
)
MOVES = (-1, 0), (0, 1), (1, 0), (0, -1)
STEPS = 200_000


class Maze(gym.Env):
    """The agent sees which cell it is in, and gets 1 at the goal, which is 58 moves away. It has 120."""

    observation_space = gym.spaces.Discrete(len(PLAN) * len(PLAN[0]))
    action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.column = self.moves = 0
        return 0, {}

    def step(self, action):
        row, column = self.row + MOVES[action][0], self.column + MOVES[action][1]
        if 0 <= row < len(PLAN) and 0 <= column < len(PLAN[0]) and PLAN[row][column] != "#":
            self.row, self.column = row, column
        self.moves += 1
        arrived = PLAN[self.row][self.column] == "G"
        return self.row * len(PLAN[0]) + self.column, float(arrived), arrived, self.moves == 120, {}


def train(seed, curiosity):
    """Returns the history. Its returns are the env's own: the share of episodes that reach the goal."""
    return tfrl.PPO(Maze, seed=seed, curiosity=curiosity).fit(Maze, STEPS, epochs=20, verbose=0).history


if __name__ == "__main__":
    seeds = range(1, 1 + int(sys.argv[1]) if sys.argv[1:] else 2)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for label, curiosity, colour in ("PPO", None, "C1"), ("PPO with ICM", tfrl.ICM(), "C0"):
        histories = [train(seed, curiosity) for seed in seeds]
        returns = np.array([history["episode_return"] for history in histories])
        axes.plot(histories[0]["env_steps"], returns.T, colour, alpha=0.3)
        axes.plot(histories[0]["env_steps"], returns.mean(axis=0), colour, linewidth=2.5, label=label)
        print(f"{label}: last returns {returns[:, -1].round(2).tolist()}")
    axes.set(xlabel="env steps", ylabel="share of training episodes that reach the goal")
    axes.legend()
    figure.savefig("curiosity.png", dpi=100)
