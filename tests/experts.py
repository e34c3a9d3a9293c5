"""Scripted controllers, whose recordings are the tests' demonstrations."""

import gymnasium as gym
import numpy as np

import tfrl


class Scripted:
    def __init__(self, act):
        self.act = act

    def reset(self):
        pass


def _swing_up(observation):
    cos, sin, speed = observation
    if cos > 0.85:
        return np.clip([-10 * np.arctan2(sin, cos) - 2 * speed], -2, 2)
    energy = speed**2 / 2 + 15 * (cos - 1)  # 0 for a pendulum that just reaches the top.
    return np.clip([-energy * speed / 2], -2, 2)


SWING_UP = Scripted(_swing_up)
PUMP = Scripted(lambda observation: 2 * int(observation[5] - 2 * observation[4] > 0))
"""Acrobot: pushes along with the swing."""
BALANCE = Scripted(lambda observation: int(observation @ [0.1, 0.3, 3, 1] > 0))
TOPPLE = Scripted(lambda observation: int(observation[2] < 0))
"""CartPole: pushes the cart out from under the pole."""


def unrewarded(env):
    """Returns a function that makes the env, from an id or a class, with every reward zeroed."""
    return lambda: gym.wrappers.TransformReward(tfrl.envs.make(env) if isinstance(env, str) else env(), lambda _: 0.0)
