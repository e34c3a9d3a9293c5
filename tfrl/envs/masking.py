"""Moving an env's action mask into its observation, where an exported policy can see it too."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from tfrl.core import InputError
from tfrl.core.action_mask import KEY, branches_of
from tfrl.core.space import read_space
from tfrl.envs.teams import as_team, is_multi_agent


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
