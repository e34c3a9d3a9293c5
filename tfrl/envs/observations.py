"""What wrappers add to an observation: action masks and stacks of frames."""

import contextlib
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorObservationWrapper, VectorWrapper
from gymnasium.wrappers import FlattenObservation, FrameStackObservation

from tfrl.core import InputError, Spaces
from tfrl.core.action_mask import KEY, branches_of
from tfrl.core.space import read_space
from tfrl.core.spaces import FrameStack
from tfrl.envs.atari import preprocessing_of
from tfrl.envs.teams import as_team, is_multi_agent
from tfrl.envs.wrappers import has_attribute


def with_action_mask(env: Any) -> Any:
    """Adds `action_mask` to the observation, from `info["action_mask"]` or else the env's `action_masks()` method.

    A Dict observation gets one more entry. Any other becomes `{"observation": ..., "action_mask": ...}`. The env may
    give one flat array, or one array for each branch. An env that already observes its mask is returned as it is.
    In a PettingZoo env, the mask comes from each agent's info.
    """
    if is_multi_agent(env):
        return as_team(env, entries=as_team(env).entries | {KEY})
    if not isinstance(env, gym.Env):
        raise InputError(f"env is {env!r}, but with_action_mask wraps one gymnasium.Env. Wrap each env as it is made.")
    if isinstance(env.observation_space, gym.spaces.Dict) and KEY in env.observation_space.spaces:
        return env
    return ObserveMask(env)


class ObserveMask(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._size = sum(branches_of(read_space("action", env.action_space)))
        if not self._size:
            raise InputError(f"action_space is {env.action_space}, but only Discrete and MultiDiscrete can be masked.")
        inner = env.observation_space
        self._is_dict = isinstance(inner, gym.spaces.Dict)
        entries = inner.spaces if isinstance(inner, gym.spaces.Dict) else {"observation": inner}
        self.observation_space = gym.spaces.Dict({**entries, KEY: gym.spaces.MultiBinary(self._size)})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observe(observation, info, ended=False), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._observe(observation, info, ended=terminated or truncated), reward, terminated, truncated, info

    def _observe(self, observation: Any, info: dict[str, Any], ended: bool) -> dict[str, Any]:
        if KEY in info:
            given = info[KEY]
        elif self.env.has_wrapper_attr("action_masks"):
            given = self.env.get_wrapper_attr("action_masks")()
        elif ended:  # Nothing is chosen after the last step, so envs often give no mask there.
            given = np.ones(self._size)
        else:
            raise InputError(
                f"The env gave no mask: its info has only {list(info)}, and it has no action_masks method. "
                f"Put {KEY!r} in the info of every reset and step, or train without a mask."
            )
        flags = np.hstack(given) if isinstance(given, tuple | list) else np.asarray(given)
        if flags.size != self._size or not ((flags == 0) | (flags == 1)).all():
            raise InputError(
                f"The env's mask is {given!r}, but must be {self._size} flags: for each choice of each branch, "
                "1 if it is legal and otherwise 0."
            )
        return {**(observation if self._is_dict else {"observation": observation}), KEY: flags.astype("int8").ravel()}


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
