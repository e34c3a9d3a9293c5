"""The goal interface of Gymnasium-Robotics: two entries of the observation, and the rules that compare them."""

import contextlib
import inspect
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tfrl.core import InputError, Space
from tfrl.envs.goal_units import ACHIEVED, DESIRED, GoalUnits, reward_factor
from tfrl.envs.stand_in import stand_in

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
    """An env's own `compute_reward` and any `compute_terminated`, in the units of its outermost wrapper.

    Both take the leaves of batches of goals. They are called on stand-ins, since some move the env's goal.
    """

    def __init__(self, env: Any, goal: Space) -> None:
        layers = _layers(env)
        reward, self._terminated = (_find(name, layers, goal) for name in (_REWARD, _TERMINATED))
        if reward is None:
            raise InputError(
                f"hindsight=True needs the reward that a step would have had for another goal, but {layers[0]} has "
                f"no method {_REWARD}(achieved_goal, desired_goal, info). Add one to the env, or to a wrapper."
            )
        self._reward, self._factor = reward, reward_factor(reward.wrappers)

    def rewards(self, achieved: list[np.ndarray], desired: list[np.ndarray]) -> np.ndarray:
        """Leaves out any constant that a wrapper adds."""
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
            return getattr(stand_in(self._owner), self._name)(*goals, {}) is None
        except Exception as error:  # A real rule may need a reset first.
            return isinstance(error, NotImplementedError)

    def __call__(self, achieved: list[np.ndarray], desired: list[np.ndarray]) -> np.ndarray:
        """The interface asks for rules that take a batch, but many take one pair, as the mazes' termination does."""
        if not (count := len(achieved[0])):
            return np.zeros(0)
        rule, space = getattr(stand_in(self._owner), self._name), self._units.space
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


def _layers(env: Any) -> list[Any]:
    """Returns the env, and then its wrappers from the inside out. Of a vector env's own envs, the first counts."""
    if isinstance(env, SyncVectorEnv):
        return [*_layers(env.envs[0]), env]
    if isinstance(env, AsyncVectorEnv):
        with contextlib.closing(env.env_fns[0]()) as copy:
            return [*_layers(copy), env]
    return [*_layers(env.env), env] if env is not env.unwrapped else [env]
