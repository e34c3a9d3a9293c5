"""Finding out what is wrapped around an env, or around the envs in a vector env."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorObservationWrapper, VectorWrapper

from tfrl.core import InputError

_OBSERVERS = {"OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "DictInfoToList"}
_OBSERVERS |= {"HumanRendering", "RecordVideo", "RenderCollection"}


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
