"""Reading the rewards that an env pays beneath a wrapper that normalises them."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorRewardWrapper

from tfrl.core import InputError
from tfrl.envs.wrappers import keeps_statistics, layers

_REPEATING = "MaxAndSkipObservation", "RepeatAction"
"""Gymnasium's wrappers that take several steps for one."""


class RewardMeter:
    """Tells the true rewards of each step of some envs, or of one vector env. It leaves the wrappers at work."""

    def __init__(self, envs: Sequence[Any]) -> None:
        inner = envs[0].unwrapped
        if not isinstance(envs[0], gym.Env | VectorEnv) and envs[0].has_wrapper_attr("return_rms"):
            raise InputError("A wrapper normalises the agents' rewards, which hides the true returns. Remove it.")
        singles = inner.envs if isinstance(inner, SyncVectorEnv) else () if isinstance(inner, VectorEnv) else envs
        self._of_rows = {row: layer for row, env in enumerate(singles) if (layer := _normalizer(env))}
        self._of_all = _normalizer(envs[0]) if isinstance(inner, VectorEnv) else None
        self._remote = inner if isinstance(inner, AsyncVectorEnv) else None
        self._gamma = self._remote and _remote_gamma(self._remote)

    def measured(self, step_all: Callable[[Any], Any], actions: Any) -> tuple[Any, list[float]]:
        """Returns the `Step` of a call, and its true rewards."""
        if not (self._of_rows or self._of_all or self._gamma is not None):
            return (step := step_all(actions)), step.rewards
        before = self._remote_returns()
        with contextlib.ExitStack() as stack:
            taps = {row: _Tap(layer, stack) for row, layer in self._of_rows.items()}
            whole = self._of_all and _Tap(self._of_all, stack)
            step = step_all(actions)
        rewards = np.ravel(whole.paid if whole else step.rewards).astype(float)
        if self._gamma is not None:  # This undoes the wrapper's own discounted sum.
            rewards = self._remote_returns() - before * self._gamma * np.logical_not(step.terminations)
        for row, tap in taps.items():
            rewards[row] = np.sum(tap.paid)
        return step, rewards.tolist()

    def _remote_returns(self) -> Any:
        if self._remote and self._gamma is not None:
            return np.ravel(self._remote.get_attr("discounted_reward"))
        return None


class _Tap:
    """Stands between a wrapper and its env until the stack closes, and sums what the env pays."""

    def __init__(self, wrapper: Any, stack: contextlib.ExitStack) -> None:
        self._env, self.paid = wrapper.env, np.zeros(())
        stack.callback(setattr, wrapper, "env", wrapper.env)
        wrapper.env = self

    def step(self, action: Any) -> Any:
        result = self._env.step(action)
        self.paid = self.paid + result[1]
        return result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


def _normalizer(env: Any) -> Any:
    """Returns the innermost of Gymnasium's `NormalizeReward` wrappers and their kin, or None."""
    for layer in reversed(layers(env)[:-1]):
        changes_rewards = isinstance(layer, gym.RewardWrapper | VectorRewardWrapper)
        if "return_rms" in vars(layer) or (changes_rewards and keeps_statistics(layer)):
            return layer
    return None


def _remote_gamma(envs: AsyncVectorEnv) -> np.ndarray | None:
    """Returns the discount of each env's `NormalizeReward`, if they have one. Only its attributes can be reached."""
    if not any(found := envs.call("has_wrapper_attr", "return_rms")):
        return None
    with contextlib.closing(envs.env_fns[0]()) as copy:  # Gymnasium reads the spaces from such a copy too.
        if (normalizer := _normalizer(copy)) is None and all(found):
            return None
        above = layers(copy)[: -len(layers(normalizer))]
    if all(found) and type(normalizer) is gym.wrappers.NormalizeReward and all(map(_passes_steps_on, above)):
        return np.array(envs.get_attr("gamma"))
    raise InputError(
        "A wrapper normalises the rewards in an AsyncVectorEnv's processes, where tfrl cannot read the true ones from "
        "beneath it. Remove it, since agents scale rewards themselves, or put gymnasium.wrappers.NormalizeReward "
        "outermost on every env."
    )


def _passes_steps_on(wrapper: Any) -> bool:
    is_known = type(wrapper).step.__module__.startswith("gymnasium.") and type(wrapper).__name__ not in _REPEATING
    return is_known and not hasattr(wrapper, "gamma")
