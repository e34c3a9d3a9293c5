"""The goal interface of Gymnasium-Robotics: two entries of the observation, and the rules that compare them."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv, VectorObservationWrapper, VectorRewardWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from tfrl.core import InputError, Nest, Space
from tfrl.core.leaf import side_by_side
from tfrl.core.space import read_space
from tfrl.envs.lazy_copy import lazy_copy
from tfrl.envs.wrappers import all_layers, keeps_statistics

_REWARD, _TERMINATED = "compute_reward", "compute_terminated"
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_WAY_OUT = "Remove the wrapper, or give it a compute_reward, and any compute_terminated, of its own."
_REWARDS = -100.0, -1.0, -0.3, 0.0, 0.3, 1.0, 100.0
_LARGEST_GOAL = 256
_SPARE_TRIALS = 16


class GoalEntries:
    """Where the two goals are among an observation's leaves.

    Attributes:
        space: The space of a goal.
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
    """An env's own `compute_reward` and any `compute_terminated`, in the units of its outermost wrapper.

    Both take the leaves of batches of goals. They are called on copies, since some move the env's goal.
    """

    def __init__(self, env: Any, goal: Space) -> None:
        layers = all_layers(env)[::-1]
        reward, self._terminated = (_find(name, layers, goal) for name in (_REWARD, _TERMINATED))
        if reward is None:
            raise InputError(
                f"hindsight=True needs the reward that a step would have had for another goal, but {layers[0]} has "
                f"no method {_REWARD}(achieved_goal, desired_goal, info). Add one to the env, or to a wrapper."
            )
        self._reward, self._factor = reward, reward_factor(reward.wrappers)

    def rewards(self, achieved: list[np.ndarray], desired: list[np.ndarray]) -> np.ndarray:
        """Returns the reward for each pair of goals, without any constant that a wrapper adds."""
        rewards = self._reward(achieved, desired)
        if not np.isfinite(rewards).all():
            raise InputError(f"The env's {_REWARD} returned NaN or infinity. It must be finite for any achieved goal.")
        return self._factor * rewards

    def terminations(self, achieved: list[np.ndarray], desired: list[np.ndarray]) -> np.ndarray:
        """Returns where the goal ends the episode, as far as the env has a rule for that."""
        return self._terminated(achieved, desired) != 0 if self._terminated else np.zeros(len(achieved[0]), bool)


class _Rule:
    """A method of an env or a wrapper, and the further wrappers around that."""

    def __init__(self, name: str, owner: Any, wrappers: list[Any], goal: Space) -> None:
        self._name, self._owner, self.wrappers, self._units = name, owner, wrappers, GoalUnits(owner, wrappers, goal)

    def is_stub(self) -> bool:
        """Whether the method is a base class's, which raises `NotImplementedError` or returns nothing."""
        space = self._units.space
        goals = (space.rows([np.zeros((1, *leaf.shape), leaf.dtype) for leaf in space.leaves])[0] for _ in range(2))
        try:
            return getattr(lazy_copy(self._owner), self._name)(*goals, {}) is None
        except Exception as error:  # A real rule may need a reset first.
            return isinstance(error, NotImplementedError)

    def __call__(self, achieved: list[np.ndarray], desired: list[np.ndarray]) -> np.ndarray:
        """Returns the rule's number for each pair of goals. It should take a batch, but many take only one pair."""
        if not (count := len(achieved[0])):
            return np.zeros(0)
        rule, space = getattr(lazy_copy(self._owner), self._name), self._units.space
        # A rule for one pair could give a number for each element of a goal, so no batch has that many rows.
        rows = np.arange(max(count, *(side + 1 for leaf in space.leaves for side in leaf.shape), 2)) % count
        goals = self._units(achieved), self._units(desired)
        with contextlib.suppress(Exception):  # An error that has another cause comes again below.
            batches = (space.unflatten(leaf[rows] for leaf in each) for each in goals)
            results = np.asarray(rule(*batches, np.full(len(rows), {})), "float64")
            if results.shape == rows.shape:
                return results[:count]
        try:
            pairs = zip(*(space.rows([leaf.copy() for leaf in each]) for each in goals), strict=True)
            return np.array([rule(*pair, {}) for pair in pairs], "float64").reshape(count)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"The env's {self._name} must give one number for two goals and an empty info, but it failed: "
                f"{error!r}. Leave out of it what does not depend on the goal: hindsight keeps that part of each step."
            ) from error


def _find(name: str, layers: list[Any], goal: Space) -> _Rule | None:
    """Returns the outermost rule. A wrapper that only passes on its env's attributes has none."""
    for depth, layer in reversed(list(enumerate(layers))):
        is_there = inspect.getattr_static(layer, name, None) if depth else getattr(layer, name, None)
        if is_there and not (rule := _Rule(name, layer, layers[depth + 1 :], goal)).is_stub():
            return rule
    return None


def reward_factor(wrappers: Sequence[Any]) -> float:
    """Returns what the wrappers, given from the inside out, multiply a reward by. They may also add a constant."""
    rewards = np.array(_REWARDS)
    for wrapper in map(lazy_copy, wrappers):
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
    """Converts goals as the agent sees them to those of the env within some wrappers.

    It finds what the wrappers do by showing them made-up observations.

    Attributes:
        space: The space of a goal in that env.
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
        values = side_by_side(goals) @ self._weights[:-1] + self._weights[-1]
        # A goal on a grid must get its exact place back, or a rule such as `distance < 1` would change its answer.
        values = np.where(np.isclose(values, values.round(2), 1e-6, 1e-6), values.round(2), values)
        parts = np.split(values, np.cumsum([leaf.size for leaf in self.space.leaves])[:-1], axis=1)
        return [
            (part if np.dtype(leaf.dtype).kind == "f" else part.round()).astype(leaf.dtype).reshape(-1, *leaf.shape)
            for leaf, part in zip(self.space.leaves, parts, strict=True)
        ]


def _goals(goal: Space, observations: list[Nest]) -> np.ndarray:
    return side_by_side(goal.columns([each[key] for each in observations for key in (ACHIEVED, DESIRED)]))


def _wrapped(wrappers: Sequence[Any], observation: Nest) -> Nest:
    observation = copy.deepcopy(observation)
    for wrapper in map(lazy_copy, wrappers):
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
