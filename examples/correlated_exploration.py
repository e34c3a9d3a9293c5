"""A task that only correlated exploration does well, and a plot of the covariances that PPO learns on it."""

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

import tfrl


class Seam(gym.Env):
    """Ore lies somewhere along the seam y = slope × x. Each action drills at a point, and 20 holes are allowed.

    Nothing shows where the ore is, so the best policy stays random, but only along the seam.
    """

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, slope=-1):
        self.slope = slope

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ore = self.np_random.uniform(-0.7, 0.7) * np.array([1, self.slope])
        self.holes = 0
        return 0, {}

    def step(self, action):
        self.holes += 1
        found = np.linalg.norm(action - self.ore) < 0.15
        return 0, float(found), found or self.holes == 20, False, {}


def train(covariance, slope=-1, seed=0):
    """Returns how often the trained policy finds the ore, and its mean and covariance."""
    agent = tfrl.PPO(Seam(slope), seed=seed, gaussian=tfrl.Gaussian(covariance, std_init=0.5), learning_rate=1e-3)
    agent.fit(lambda: Seam(slope), steps=100_000, verbose=0)
    score = agent.evaluate(lambda: Seam(slope), 500, deterministic=False, seed=0)["episode_return"]
    distribution = agent.policy.distribution(np.array([0]))
    return score, np.array(distribution.mean())[0], np.array(distribution.covariance())[0]


def main():
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot([-0.7, 0.7], [0.7, -0.7], color="0.85", linewidth=40, solid_capstyle="round")
    turn = np.linspace(0, 2 * np.pi, 200)
    for kind in "diagonal", "full":
        score, mean, covariance = train(kind)
        correlation = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
        print(f"{kind}: correlation {correlation:+.2f}, mean return {score:.2f}")
        ellipse = mean[:, None] + 2 * np.linalg.cholesky(covariance) @ [np.cos(turn), np.sin(turn)]
        axes.plot(*ellipse, label=f"{kind}: finds the ore in {score:.0%} of episodes")
    axes.set(title="Where each policy drills (2σ), over the seam", xlim=(-1.4, 1.4), ylim=(-1.4, 1.4), aspect="equal")
    axes.legend(loc="lower center")
    figure.savefig("ellipses.png", dpi=90)


if __name__ == "__main__":
    main()
