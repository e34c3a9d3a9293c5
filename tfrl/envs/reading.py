"""An env's spaces, with what its wrappers tell about them."""

from typing import Any

from gymnasium.vector import SyncVectorEnv, VectorEnv

from tfrl.core import InputError, Spaces
from tfrl.envs.atari import preprocessing_of
from tfrl.envs.frames import frame_stacks_of


def read_spaces(env: Any) -> Spaces:
    prefix = "single_" if isinstance(env, VectorEnv) else ""
    if not hasattr(env, f"{prefix}observation_space"):
        raise InputError(
            f"The env, a {type(env).__name__}, has no {prefix}observation_space, which Gymnasium's interface asks for. "
            "If SuperSuit made it, leave out pettingzoo_env_to_vec_env_v1 and concat_vec_envs_v1: give the "
            "ParallelEnv itself, or a function that makes it and num_envs."
        )
    pair = (getattr(env, f"{prefix}{name}_space") for name in ("observation", "action"))
    spaces = Spaces(*pair, preprocessing=preprocessing_of(env))
    spaces.frame_stacks = frame_stacks_of(env, spaces)
    return spaces


def privileged_entries(env: Any, spaces: Spaces) -> list[str]:
    """Returns the keys of the observation that the env's library keeps from the policy. The env may be None."""
    inner = getattr(env, "unwrapped", None)
    keys = getattr(inner.envs[0].unwrapped if isinstance(inner, SyncVectorEnv) else inner, "tfrl_privileged", ())
    return [key for key in keys if spaces.observation.entries.keys() > {key}]
