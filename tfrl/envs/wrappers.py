"""Finding out what is wrapped around an env, or around the envs in a vector env."""

import warnings
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper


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
    return has_attribute(env, "obs_rms")


def normalizes_rewards(env: Any) -> bool:
    return has_attribute(env, "return_rms")


def warn_of_observation_statistics() -> None:
    warnings.warn(
        "The agent's env is wrapped in NormalizeObservation. That wrapper's statistics are not saved with the agent "
        "or its exports, which will act differently on any other env object. Remove the wrapper: the agent's own "
        "normalize_observations replaces it, and is saved and exported.",
        stacklevel=1,
    )


def warn_of_reward_statistics() -> None:
    warnings.warn(
        "The env is wrapped in NormalizeReward, so episode_return and recorded rewards are in that wrapper's changing "
        "units, and are not the true ones. Remove the wrapper: normalize_rewards, or reward_scale in the agents with a "
        "replay buffer, scales rewards for learning alone.",
        stacklevel=1,
    )
