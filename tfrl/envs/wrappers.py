"""Looking through the wrappers around an env, and reading the rewards beneath those that normalise them."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import (
    AsyncVectorEnv,
    SyncVectorEnv,
    VectorEnv,
    VectorObservationWrapper,
    VectorRewardWrapper,
    VectorWrapper,
)

from tfrl.core import InputError

_OBSERVERS = {"OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "DictInfoToList"}
_OBSERVERS |= {"HumanRendering", "RecordVideo", "RenderCollection"}
_REPEATING = "MaxAndSkipObservation", "RepeatAction"
"""Gymnasium's wrappers that take several steps for one."""


def is_observer(name: str) -> bool:
    """Whether Gymnasium's wrapper of this name only checks, counts or shows what happens."""
    return name in _OBSERVERS


def layers(env: Any) -> list[Any]:
    """Returns the wrappers from the outside in, and then the env. It does not look into a vector env's own envs."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper | VectorWrapper) else [env]


def keeps_statistics(layer: Any) -> bool:
    """Whether a wrapper has a `RunningMeanStd`, as Gymnasium and the libraries that follow it call that class."""
    return any(type(value).__name__ == "RunningMeanStd" for value in vars(layer).values())


def has_attribute(env: Any, name: str) -> bool:
    """Whether the env or any of its wrappers has it. In a vector env, any of its envs counts too."""
    if not isinstance(env, VectorEnv):
        return env.has_wrapper_attr(name)
    if isinstance(env, VectorWrapper):
        return hasattr(env, name) or has_attribute(env.env, name)
    if isinstance(env, SyncVectorEnv | AsyncVectorEnv):
        return any(env.call("has_wrapper_attr", name))
    return hasattr(env, name)


def normalizes_observations(env: Any) -> bool:
    """Both of Gymnasium's `NormalizeObservation` wrappers keep their statistics under this name, as do their kin."""
    inside = layers(env.unwrapped.envs[0]) if isinstance(env.unwrapped, SyncVectorEnv) else []
    return has_attribute(env, "obs_rms") or any(
        isinstance(layer, gym.ObservationWrapper | VectorObservationWrapper) and keeps_statistics(layer)
        for layer in layers(env) + inside
    )


def normalized_observations_error(cause: str) -> InputError:
    return InputError(
        f"{cause} NormalizeObservation or a wrapper like it. Its statistics stay in that env object, so a saved or "
        "exported policy would act wrongly anywhere else. Remove the wrapper, with any that clips its result, and "
        "make a new agent: normalize_observations does that work inside the policy."
    )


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
