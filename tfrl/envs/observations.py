"""What wrappers add to an observation: action masks and stacks of frames."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorObservationWrapper
from gymnasium.wrappers import FlattenObservation, FrameStackObservation

from tfrl.core import InputError, Spaces
from tfrl.core.action_mask import KEY, mask_size
from tfrl.core.space import read_space
from tfrl.core.spaces import FrameStack
from tfrl.envs.atari import is_ale_vector_env, preprocessing_of
from tfrl.envs.teams import as_team, is_multi_agent
from tfrl.envs.wrappers import all_layers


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
    """The wrapper that `with_action_mask` puts on an env."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._size = mask_size(read_space("action", env.action_space))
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
    """Returns the spaces of an env, or of each env in a vector env, with what its wrappers tell about them."""
    prefix = "single_" if isinstance(env, VectorEnv) else ""
    if not hasattr(env, f"{prefix}observation_space"):
        raise InputError(
            f"The env, a {type(env).__name__}, has no {prefix}observation_space, which Gymnasium's interface asks for. "
            "If SuperSuit made it, leave out pettingzoo_env_to_vec_env_v1 and concat_vec_envs_v1: give the "
            "ParallelEnv itself, or a function that makes it and num_envs."
        )
    pair = (getattr(env, f"{prefix}{name}_space") for name in ("observation", "action"))
    spaces = Spaces(*pair, preprocessing=preprocessing_of(env))
    spaces.frame_stacks = _frame_stacks(env, spaces)
    return spaces


def privileged_entries(env: Any, spaces: Spaces) -> list[str]:
    """Returns the keys of the observation that the env's library keeps from the policy. The env may be None."""
    inner = getattr(env, "unwrapped", None)
    keys = getattr(inner.envs[0].unwrapped if isinstance(inner, SyncVectorEnv) else inner, "tfrl_privileged", ())
    return [key for key in keys if spaces.observation.entries.keys() > {key}]


def with_frame_stack(env: gym.Env, spaces: Spaces) -> gym.Env:
    """Stacks an env's observations if they are the single frames of a policy with these spaces."""
    space, stacks = spaces.observation, list(spaces.frame_stacks.values())
    if len(stacks) < len(space.leaves):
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


def _frame_stacks(env: Any, spaces: Spaces) -> dict[str, FrameStack]:
    """Finds an env's stacks. It leaves out one that a wrapper changes, since a device would have to do that too."""
    found = all_layers(env, having="stacked_obs")
    layer = next(each for each in found if each is found[-1] or not _keeps_stacks(each))
    if is_ale_vector_env(layer):  # It stacks the frames itself.
        size, *shape = spaces.observation.leaves[0].shape
        return {"observation": FrameStack(size, tuple(shape), np.zeros(shape, "uint8"))}
    if not isinstance(layer, FrameStackObservation):
        return {}
    frame = read_space("observation", layer.env.observation_space)
    names = dict(zip(spaces.observation.paths, spaces.observation.tensor_names, strict=True))
    return {
        names.get(path) or names["observation", *path]: FrameStack(  # A mask may have put them under this key.
            layer.stack_size, leaf.shape, None if layer.padding_type == "reset" else np.array(padding, leaf.dtype)
        )
        for path, leaf, padding in zip(frame.paths, frame.leaves, frame.flatten(layer.padding_value), strict=True)
    }


def _keeps_stacks(layer: Any) -> bool:
    """Whether a wrapper or a vector env passes on the observations of the env in it, at most flattened or masked."""
    if isinstance(layer, VectorEnv | ObserveMask):
        return not isinstance(layer, VectorObservationWrapper)
    inner = layer.env.observation_space
    if isinstance(layer, FlattenObservation):
        return isinstance(inner, gym.spaces.Box)
    return not isinstance(layer, gym.ObservationWrapper | FrameStackObservation) and layer.observation_space == inner
