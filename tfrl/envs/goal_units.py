"""What the wrappers around an env do to its goals and rewards, found by showing them made-up ones."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv, VectorObservationWrapper, VectorRewardWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from tfrl.core import InputError, Nest, Space
from tfrl.core.space import read_space
from tfrl.envs.stand_in import stand_in
from tfrl.envs.wrappers import keeps_statistics

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_WAY_OUT = "Remove the wrapper, or give it a compute_reward, and any compute_terminated, of its own."
_REWARDS = -100.0, -1.0, -0.3, 0.0, 0.3, 1.0, 100.0
_LARGEST_GOAL = 256
_SPARE_TRIALS = 16


def reward_factor(wrappers: Sequence[Any]) -> float:
    """Returns what the wrappers, given from the inside out, multiply a reward by. They may also add a constant."""
    rewards = np.array(_REWARDS)
    for wrapper in map(stand_in, wrappers):
        if isinstance(wrapper, gym.RewardWrapper):
            rewards = np.array([wrapper.reward(each) for each in rewards], float).ravel()
        elif isinstance(wrapper, VectorRewardWrapper):
            rewards = np.array([wrapper.rewards(np.full(wrapper.num_envs, each))[0] for each in rewards], float)
    normalizes = any(hasattr(wrapper, "return_rms") or keeps_statistics(wrapper) for wrapper in wrappers)
    if normalizes or _linear_map(np.array(_REWARDS)[:, None], rewards[:, None]) is None:
        raise InputError(
            "hindsight=True takes rewards from the env's compute_reward, but a wrapper changes them afterwards, and "
            f"not by a fixed factor and offset. {_WAY_OUT}"
        )
    return float(rewards[-1] - rewards[0]) / (_REWARDS[-1] - _REWARDS[0])


class GoalUnits:
    """Takes goals as the agent sees them back to those of the env within some wrappers.

    Attributes:
        space: That of such a goal.
    """

    def __init__(self, env: Any, wrappers: Sequence[Any], goal: Space) -> None:
        self.space, self._weights = goal, None
        kinds = gym.ObservationWrapper | VectorObservationWrapper
        if not (wrappers := [each for each in wrappers if isinstance(each, kinds)]):
            return
        try:
            given = copy.deepcopy(getattr(env, "single_" * isinstance(env, VectorEnv) + "observation_space"))
            inner, size = read_space(DESIRED, given[DESIRED]), sum(leaf.size for leaf in goal.leaves)
            given.seed(0)
            trials = [given.sample() for _ in range(min(size, _LARGEST_GOAL) + _SPARE_TRIALS)]
            seen = [_wrapped(wrappers, each) for each in trials]
            before, after = _goals(inner, trials), _goals(goal, seen)
            leaks = _entries_with_the_goal(lambda each: _wrapped(wrappers, each), trials)
        except Exception:  # Some wrappers work only within an episode. The steps then show whether the rules fit.
            return
        if leaks:
            raise InputError(
                f"hindsight=True replaces the {DESIRED} alone, but a wrapper also computes {leaks} from it. "
                "Remove the wrapper, and leave that to the network."
            )
        if inner.batch_shapes() != goal.batch_shapes() or not np.allclose(before, after, 1e-6, 0):
            self.space, self._weights = inner, _linear_map(after, before) if size <= _LARGEST_GOAL else None
            if self._weights is None:
                raise InputError(
                    "hindsight=True gives goals to the env's own rules, but a wrapper changes them in a way that "
                    f"cannot be undone: not linearly, or not both alike. {_WAY_OUT}"
                )

    def __call__(self, goals: list[np.ndarray]) -> list[np.ndarray]:
        if self._weights is None:
            return goals
        values = as_columns(goals) @ self._weights[:-1] + self._weights[-1]
        # A goal on a grid must get its exact place back, or a rule such as `distance < 1` would change its answer.
        values = np.where(np.isclose(values, values.round(2), 1e-6, 1e-6), values.round(2), values)
        parts = np.split(values, np.cumsum([leaf.size for leaf in self.space.leaves])[:-1], axis=1)
        return [
            (part if np.dtype(leaf.dtype).kind == "f" else part.round()).astype(leaf.dtype).reshape(-1, *leaf.shape)
            for leaf, part in zip(self.space.leaves, parts, strict=True)
        ]


def as_columns(leaves: Sequence[Any]) -> np.ndarray:
    """Returns the leaves of a batch side by side."""
    return np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in leaves], dtype="float64")


def _goals(goal: Space, observations: list[Nest]) -> np.ndarray:
    return as_columns(goal.columns([each[key] for each in observations for key in (ACHIEVED, DESIRED)]))


def _wrapped(wrappers: Sequence[Any], observation: Nest) -> Nest:
    observation = copy.deepcopy(observation)
    for wrapper in map(stand_in, wrappers):
        if isinstance(wrapper, gym.ObservationWrapper):
            observation = wrapper.observation(observation)
        else:
            space, count = wrapper.env.single_observation_space, wrapper.num_envs
            empty: Any = create_empty_array(space, count)
            batch = concatenate(space, [observation] * count, empty)
            observation = next(iterate(wrapper.observation_space, wrapper.observations(batch)))
    return observation


def _entries_with_the_goal(wrap: Callable[[Nest], Nest], trials: list[Nest]) -> list[Any]:
    """Returns the keys of the other entries that change with the desired goal, and not by chance."""
    first, again = wrap(trials[0]), wrap(trials[0])
    others, same = [wrap(trials[0] | {DESIRED: each[DESIRED]}) for each in trials[1:4]], data_equivalence
    steady = [key for key in first if key != DESIRED and same(first[key], again[key])]
    return [key for key in steady if not all(same(first[key], each[key]) for each in others)]


def _linear_map(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray | None:
    """Returns the weights, with the offsets as their last row, if there are any that give these outputs."""
    if not (np.isfinite(inputs).all() and np.isfinite(outputs).all()):
        return None
    inputs = np.hstack([inputs, np.ones((len(inputs), 1))])
    weights = np.linalg.lstsq(inputs, outputs)[0]
    return weights if (abs(inputs @ weights - outputs) <= 1e-4 * abs(outputs).max(axis=0)).all() else None
