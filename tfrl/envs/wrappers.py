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
    if isinstance(env, gym.Env | VectorEnv):
        inner = env.env if isinstance(env, gym.Wrapper | VectorWrapper) else None
    else:  # A team, or an env of PettingZoo's or Playground's.
        inner = next((each for each in map(vars(env).get, ("env", "aec_env")) if hasattr(each, "step")), None)
    return [env] if inner is None else [env, *layers(inner)]


def all_layers(env: Any, *, having: str | None = None) -> list[Any]:
    """Returns an env's `layers`, and after a vector env those of the first env in it.

    An env in another process is represented by a closed copy, like the one that Gymnasium reads the spaces from.
    Making that may be slow or need a device, so `having` can name an attribute without which none is made.
    """
    found = layers(env)
    if isinstance(inner := found[-1], SyncVectorEnv):
        return found + layers(inner.envs[0])
    if isinstance(inner, AsyncVectorEnv) and (having is None or has_attribute(inner, having)):
        with contextlib.closing(inner.env_fns[0]()) as copy:
            return found + layers(copy)
    return found


def has_attribute(env: Any, name: str) -> bool:
    """Whether an env, one of its wrappers or any env in it has this attribute."""
    found = layers(env)
    is_within = isinstance(found[-1], SyncVectorEnv | AsyncVectorEnv) and any(found[-1].call("has_wrapper_attr", name))
    return is_within or any(hasattr(layer, name) for layer in found)


def keeps_statistics(layer: Any) -> bool:
    """Whether a wrapper has a `RunningMeanStd`, as Gymnasium and the libraries that follow it call that class."""
    return any(type(value).__name__ == "RunningMeanStd" for value in vars(layer).values())


def normalizes_observations(env: Any) -> bool:
    """Whether an env is behind one of Gymnasium's `NormalizeObservation` wrappers, or a wrapper like them."""
    return has_attribute(env, "obs_rms") or any(
        isinstance(layer, gym.ObservationWrapper | VectorObservationWrapper) and keeps_statistics(layer)
        for layer in all_layers(env, having="obs_rms")
    )


def normalized_observations_error(cause: str) -> InputError:
    """Returns the refusal of such an env. `cause` is the start of its first sentence."""
    return InputError(
        f"{cause} NormalizeObservation or a wrapper like it. Its statistics stay in that env object, so a saved or "
        "exported policy would act wrongly anywhere else. Remove the wrapper, with any that clips its result, and "
        "make a new agent: normalize_observations does that work inside the policy."
    )


class RewardMeter:
    """Reads the true rewards of some envs, or of one vector env, from beneath any wrapper that normalises them."""

    def __init__(self, envs: Sequence[Any]) -> None:
        inner = envs[0].unwrapped
        if not isinstance(envs[0], gym.Env | VectorEnv) and has_attribute(envs[0], "return_rms"):
            raise InputError("A wrapper normalises the agents' rewards, which hides the true returns. Remove it.")
        singles = inner.envs if isinstance(inner, SyncVectorEnv) else () if isinstance(inner, VectorEnv) else envs
        self._of_rows = {row: layer for row, env in enumerate(singles) if (layer := _normalizer(layers(env)))}
        self._of_all = _normalizer(layers(envs[0])) if isinstance(inner, VectorEnv) else None
        self._remote: Any = inner if isinstance(inner, AsyncVectorEnv) and _normalizes_remotely(inner) else None
        self._gamma = self._remote and np.array(self._remote.get_attr("gamma"))

    def measured(self, step_all: Callable[[Any], Any], actions: Any) -> tuple[Any, list[float]]:
        """Calls `step_all` with the actions, and returns its `Step` and the true rewards."""
        if not (self._of_rows or self._of_all or self._remote):
            return (step := step_all(actions)), step.rewards
        before = self._remote and self._remote_returns()
        with contextlib.ExitStack() as stack:
            taps = {row: _Tap(layer, stack) for row, layer in self._of_rows.items()}
            whole = self._of_all and _Tap(self._of_all, stack)
            step = step_all(actions)
        rewards = np.ravel(whole.paid if whole else step.rewards).astype(float)
        if self._remote:  # Only attributes can be reached there, so this undoes the wrapper's own discounted sum.
            rewards = self._remote_returns() - before * self._gamma * np.logical_not(step.terminations)
        for row, tap in taps.items():
            rewards[row] = np.sum(tap.paid)
        return step, rewards.tolist()

    def _remote_returns(self) -> np.ndarray:
        return np.ravel(self._remote.get_attr("discounted_reward"))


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


def _normalizer(found: list[Any]) -> Any:
    """Returns the innermost of these layers that is a `NormalizeReward` or a wrapper like it, or None."""
    for layer in reversed(found[:-1]):
        changes_rewards = isinstance(layer, gym.RewardWrapper | VectorRewardWrapper)
        if "return_rms" in vars(layer) or (changes_rewards and keeps_statistics(layer)):
            return layer
    return None


def _normalizes_remotely(envs: AsyncVectorEnv) -> bool:
    """Whether each process has a `NormalizeReward` that the true rewards can be worked out from. Others are refused."""
    have, (_, *inside) = envs.call("has_wrapper_attr", "return_rms"), all_layers(envs, having="return_rms")
    if (normalizer := _normalizer(inside)) is None and len(set(have)) == 1:
        return False
    is_gymnasiums = all(have) and type(normalizer) is gym.wrappers.NormalizeReward
    if is_gymnasiums and all(map(_passes_steps_on, inside[: inside.index(normalizer)])):
        return True
    raise InputError(
        "A wrapper normalises the rewards in an AsyncVectorEnv's processes, where tfrl cannot read the true ones from "
        "beneath it. Remove it, since agents scale rewards themselves, or put gymnasium.wrappers.NormalizeReward "
        "outermost on every env."
    )


def _passes_steps_on(wrapper: Any) -> bool:
    is_known = type(wrapper).step.__module__.startswith("gymnasium.") and type(wrapper).__name__ not in _REPEATING
    return is_known and not hasattr(wrapper, "gamma")
