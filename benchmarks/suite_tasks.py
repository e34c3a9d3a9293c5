"""The tasks on which default settings race to a target return. Both virtualenvs import this file."""

import functools
import os
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit, TransformObservation


class Task(NamedTuple):
    """An env, the algorithm that every library runs on it, the return to reach, and the most steps that tfrl gets.

    Attributes:
        after_failure: What each step of the time limit counts as in the score, once an episode has terminated.
    """

    make: Callable[[], gym.Env]
    algorithm: str
    target: float
    steps: int
    after_failure: float = 0.0


def door_and_key():
    """MiniGrid's agent must fetch a key, open a door and reach the goal. Nothing else is rewarded."""
    from minigrid.wrappers import ImgObsWrapper, OneHotPartialObsWrapper

    grid = ImgObsWrapper(OneHotPartialObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0", agent_view_size=5)))
    space = gym.spaces.Box(0, 1, (gym.spaces.flatdim(grid.observation_space),), np.float32)
    return TransformObservation(grid, lambda view: view.ravel().astype(np.float32), space)


def motor():
    """gym-electric-motor's synchronous motor must follow two currents. Too much current trips it."""
    import gym_electric_motor as gem

    env = gem.make("Cont-CC-PMSM-v0", visualization=(), disable_env_checker=True)
    return TimeLimit(gym.wrappers.FlattenObservation(env), 500)


def reactor():
    """pcgym's stirred tank must follow two concentrations by the temperature of its coolant."""
    import pcgym

    def bounds(low, high):
        return {"low": np.array(low, np.float32), "high": np.array(high, np.float32)}

    return pcgym.make_env(
        {
            "model": "cstr",
            "N": 60,
            "tsim": 26,
            "SP": {"Ca": [0.85] * 30 + [0.9] * 30},
            "x0": np.array([0.8, 330, 0.85]),
            "o_space": bounds([0.7, 300, 0.8], [1, 350, 0.9]),
            "a_space": bounds([295], [302]),
            "r_scale": {"Ca": 1000},
            "normalise_a": True,
            "normalise_o": True,
        }
    )


class SwingUp(gym.Env):
    """The DeepMind Control Suite's cart must swing its pole up and hold it. Each action is held for four steps."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (5,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self):
        os.environ.setdefault("MUJOCO_GL", "disable")
        from dm_control import suite

        self._env = suite.load("cartpole", "swingup", environment_kwargs={"flat_observation": True})

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self._env.task.random.seed(seed % 2**32)
        return self._env.reset().observation["observations"], {}

    def step(self, action):
        steps = [self._env.step(action) for _ in range(4)]
        return steps[-1].observation["observations"], sum(step.reward for step in steps), False, steps[-1].last(), {}


def _registered(name, algorithm, target, steps):
    return {name: Task(functools.partial(gym.make, name), algorithm, target, steps)}


TASKS = {
    **_registered("CartPole-v1", "PPO", 475, 100_000),
    **_registered("MountainCar-v0", "PPO", -110, 500_000),
    **_registered("MountainCarContinuous-v0", "PPO", 90, 500_000),
    **_registered("FrozenLake8x8-v1", "PPO", 0.7, 500_000),
    **_registered("Taxi-v4", "PPO", 6, 1_000_000),
    **_registered("LunarLander-v3", "PPO", 200, 500_000),
    **_registered("BipedalWalker-v3", "PPO", 200, 500_000),
    **_registered("Hopper-v5", "PPO", 1500, 500_000),
    **_registered("Swimmer-v5", "PPO", 200, 500_000),
    "door-and-key": Task(door_and_key, "PPO", 0.9, 300_000),
    "motor": Task(motor, "PPO", -40, 600_000, after_failure=-1.0),
    **_registered("Pendulum-v1", "SAC", -200, 30_000),
    **_registered("Reacher-v5", "SAC", -5, 50_000),
    **_registered("HalfCheetah-v5", "SAC", 1000, 50_000),
    "reactor": Task(reactor, "SAC", -10, 30_000),
    "swing-up": Task(SwingUp, "SAC", 800, 50_000),
}
