"""Telling whether an env stacks its observations, and stacking those of one that does not."""

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorObservationWrapper, VectorWrapper
from gymnasium.wrappers import FlattenObservation, FrameStackObservation

from tfrl.core import Spaces
from tfrl.core.space import read_space
from tfrl.core.spaces import FrameStack
from tfrl.envs.masking import ObserveMask
from tfrl.envs.wrappers import has_attribute


def frame_stacks_of(env: Any, spaces: Spaces) -> dict[str, FrameStack]:
    """Returns nothing where some wrapper changes the stack afterwards, since a device would have to do that too."""
    while isinstance(env, VectorWrapper) and not isinstance(env, VectorObservationWrapper):
        env = env.env
    if isinstance(env, SyncVectorEnv):
        return frame_stacks_of(env.envs[0], spaces)
    if not isinstance(env, VectorEnv):
        return _of_wrappers(env, spaces)
    if spaces.preprocessing and not isinstance(env, VectorWrapper):
        options, shape = spaces.preprocessing["atari"], spaces.observation.leaves[0].shape
        padding = np.zeros(shape[1:], "uint8") if options.get("padding_type") == "zero" else None
        return {"observation": FrameStack(shape[0], shape[1:], padding)} if options["stack_size"] == shape[0] else {}
    if isinstance(env, AsyncVectorEnv) and has_attribute(env, "stacked_obs"):
        with contextlib.closing(env.env_fns[0]()) as copy:  # Gymnasium reads the spaces from such a copy too.
            return _of_wrappers(copy, spaces)
    return {}


def with_frame_stack(env: Any, spaces: Spaces) -> Any:
    """Stacks an env's observations if they are the single frames of a policy with these spaces."""
    space, stacks = spaces.observation, list(spaces.frame_stacks.values())
    if isinstance(env, VectorEnv) or len(stacks) < len(space.leaves):
        return env
    own = read_space("observation", env.observation_space)
    if own == space or own.paths != space.paths or [leaf.shape for leaf in own.leaves] != [s.shape for s in stacks]:
        return env
    padding = "reset"
    if stacks[0].padding is not None:
        (padding,) = own.rows(
            [np.array([each.padding], leaf.dtype) for each, leaf in zip(stacks, own.leaves, strict=True)]
        )
        if padding not in env.observation_space:
            return env
    stacked: gym.Env = FrameStackObservation(env, stacks[0].size, padding_type=padding)
    return stacked if read_space("observation", stacked.observation_space) == space else FlattenObservation(stacked)


def _of_wrappers(env: gym.Env, spaces: Spaces) -> dict[str, FrameStack]:
    while isinstance(env, gym.Wrapper) and not isinstance(env, FrameStackObservation) and _keeps_stacks(env):
        env = env.env
    if not isinstance(env, FrameStackObservation):
        return {}
    frame = read_space("observation", env.env.observation_space)
    names = dict(zip(spaces.observation.paths, spaces.observation.tensor_names, strict=True))
    return {
        names.get(path) or names["observation", *path]: FrameStack(  # A mask may have put them under this key.
            env.stack_size, leaf.shape, None if env.padding_type == "reset" else np.array(padding, leaf.dtype)
        )
        for path, leaf, padding in zip(frame.paths, frame.leaves, frame.flatten(env.padding_value), strict=True)
    }


def _keeps_stacks(wrapper: gym.Wrapper) -> bool:
    inner = wrapper.env.observation_space
    if isinstance(wrapper, FlattenObservation):
        return isinstance(inner, gym.spaces.Box)
    if isinstance(wrapper, ObserveMask):
        return True
    return not isinstance(wrapper, gym.ObservationWrapper) and wrapper.observation_space == inner
