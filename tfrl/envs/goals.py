"""The goal interface of Gymnasium-Robotics: two entries of the observation, and the rules that compare them."""

import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from tfrl.errors import InputError
from tfrl.spaces import Space

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_REWARD, _TERMINATED = "compute_reward", "compute_terminated"


class GoalEntries:
    """Where the two goals are among an observation's leaves.

    Attributes:
        space: That of a goal.
        achieved: For each of its leaves, the index of the achieved goal's among the observation's.
        desired: The same for the desired goal.
    """

    def __init__(self, observation: Space) -> None:
        if missing := [key for key in (ACHIEVED, DESIRED) if key not in observation.entries]:
            raise InputError(
                f"hindsight=True needs a Dict observation with the keys {ACHIEVED!r} and {DESIRED!r}, but "
                f"observation_space is {observation}, which lacks {' and '.join(map(repr, missing))}. "
                f"Give the env those entries, and a method {_REWARD}(achieved_goal, desired_goal, info)."
            )
        achieved, self.space = (Space(key, observation.entries[key]) for key in (ACHIEVED, DESIRED))
        if achieved.batch_shapes() != self.space.batch_shapes():
            raise InputError(
                f"hindsight=True puts an {ACHIEVED} in the place of a {DESIRED}, but their spaces are {achieved} and "
                f"{self.space}. Give both the same shape."
            )
        self.achieved, self.desired = (
            [observation.paths.index((key, *path)) for path in self.space.paths] for key in (ACHIEVED, DESIRED)
        )

    def with_desired(self, observations: list[np.ndarray], goals: list[np.ndarray]) -> list[np.ndarray]:
        """Returns the leaves of some observations with other desired goals."""
        replaced = dict(zip(self.desired, goals, strict=True))
        return [replaced.get(index, leaf).astype(leaf.dtype, copy=False) for index, leaf in enumerate(observations)]


class GoalRules:
    """An env's own `compute_reward` and any `compute_terminated`, for the leaves of batches of goals."""

    def __init__(self, env: Any, goal: Space) -> None:
        is_scaled = isinstance(env, VectorEnv) and _changes_rewards(env)
        env, self._goal = _single(env), goal
        if (reward := _method(env, _REWARD)) is None:
            raise InputError(
                f"hindsight=True needs the reward that a step would have had for another goal, but {env.unwrapped} has "
                f"no method {_REWARD}(achieved_goal, desired_goal, info). Add one to the env, or to a wrapper."
            )
        if is_scaled or _changes_rewards(env):
            raise InputError(
                f"hindsight=True takes rewards from the env's {_REWARD}, but a wrapper changes them afterwards. "
                f"Remove it and use reward_scale, or give the wrapper a {_REWARD} of its own."
            )
        self._reward, self._terminated = reward, _method(env, _TERMINATED)

    def rewards(self, achieved: list[np.ndarray], desired: list[np.ndarray]) -> np.ndarray:
        rewards = self._for_each_row(self._reward, _REWARD, achieved, desired).astype("float64")
        if not np.isfinite(rewards).all():
            raise InputError(f"The env's {_REWARD} returned NaN or infinity. It must be finite for any achieved goal.")
        return rewards

    def terminations(self, achieved: list[np.ndarray], desired: list[np.ndarray]) -> np.ndarray:
        """Returns where the goal ends the episode. For an env without that rule, it never does."""
        if self._terminated is None:
            return np.zeros(len(achieved[0]), bool)
        return self._for_each_row(self._terminated, _TERMINATED, achieved, desired).astype(bool)

    def _for_each_row(self, rule: Callable[..., Any], name: str, *goals: list[np.ndarray]) -> np.ndarray:
        """The interface asks for rules that take a batch, but many take one pair, as the mazes' termination does."""
        if not (count := len(goals[0][0])):
            return np.zeros(0)
        with contextlib.suppress(Exception):  # An error that has another cause comes again below.
            results = np.asarray(rule(*map(self._goal.unflatten, goals), np.full(count, {})))
            if results.shape == (count,):
                return results
        try:
            each = [rule(*pair, {}) for pair in zip(*map(self._goal.rows, goals), strict=True)]
            return np.array(each, "float64").reshape(count)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"The env's {name} must give one number for two goals and an empty info, but it failed: {error!r}. "
                "Leave out of it what does not depend on the goal: hindsight keeps that part of each step's outcome."
            ) from error


def _single(env: Any) -> Any:
    """Returns one of a vector env's own envs, if it has any."""
    if isinstance(env.unwrapped, SyncVectorEnv):
        return env.unwrapped.envs[0]
    if isinstance(env.unwrapped, AsyncVectorEnv):
        with contextlib.closing(env.unwrapped.env_fns[0]()) as copy:
            return copy
    return env


def _layers(env: Any) -> list[Any]:
    """Returns the wrappers from the outside in, and then the env."""
    return [env, *_layers(env.env)] if env is not env.unwrapped else [env]


def _method(env: Any, name: str) -> Callable[..., Any] | None:
    return next((getattr(layer, name) for layer in _layers(env) if hasattr(layer, name)), None)


def _changes_rewards(env: Any) -> bool:
    for layer in _layers(env):
        if hasattr(layer, _REWARD):
            break
        if isinstance(layer, gym.RewardWrapper | gym.vector.VectorRewardWrapper) or hasattr(layer, "return_rms"):
            return True
    return False
