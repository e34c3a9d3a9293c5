"""A Gymnasium vector env, in any autoreset mode, as a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfrl.envs.atari import preprocessing_of
from tfrl.envs.batch import EnvBatch, Step, with_rows
from tfrl.spaces import Nest, Spaces


class VectorEnvs(EnvBatch):
    def __init__(self, env: VectorEnv) -> None:
        spaces = Spaces(env.single_observation_space, env.single_action_space, preprocessing=preprocessing_of(env))
        super().__init__(spaces, env.num_envs, env.unwrapped)
        self._env = env
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if self._mode is AutoresetMode.NEXT_STEP and type(env) in (SyncVectorEnv, AsyncVectorEnv):
            # These two reset chosen envs on request, which saves the idle step. Wrappers and native envs may not.
            self._mode = AutoresetMode.DISABLED

    def _start(self, seed: int | None, seed_every_episode: bool) -> list[np.ndarray]:
        self._real = self._all_real
        return self._leaves(self._env.reset(seed=seed)[0])

    def _restart(self, ended: list[int], observations: list[np.ndarray]) -> list[np.ndarray]:
        if self._mode is AutoresetMode.SAME_STEP:
            return self._after_reset
        mask = np.isin(np.arange(self.size), ended)
        if self._mode is AutoresetMode.NEXT_STEP:
            # These envs ignore their next action. It is chosen for an earlier observation, which allows some.
            self._real = (~mask).tolist()
            return with_rows(observations, ended, [array[ended] for array in self._acted_on])
        fresh = self._leaves(self._env.reset(options={"reset_mask": mask})[0])
        return with_rows(observations, ended, [array[ended] for array in fresh])

    def _step(self, actions: Sequence[np.ndarray]) -> Step:
        self._acted_on = self._observations
        observations, rewards, terminations, truncations, self._infos = self._env.step(
            self.spaces.action.unflatten(actions)
        )
        real, self._real = self._real, self._all_real
        terminations, truncations = (np.asarray(flag, bool).reshape(-1) for flag in (terminations, truncations))
        leaves = self._leaves(observations)
        if self._mode is AutoresetMode.SAME_STEP and (ended := np.flatnonzero(terminations | truncations).tolist()):
            self._after_reset = leaves
            leaves = with_rows(leaves, ended, self._stack([_info_of(self._infos, env)["final_obs"] for env in ended]))
        numbers = np.asarray(rewards, float).ravel().tolist()
        return Step(leaves, numbers, terminations.tolist(), truncations.tolist(), self._no_losses, real)

    def _info(self, env: int) -> dict[str, Any]:
        info = _info_of(self._infos, env)
        return info.get("final_info", info)

    def _leaves(self, observations: Nest) -> list[np.ndarray]:
        return self._copy(self.spaces.observation.flatten(observations), self.size)


def _info_of(infos: Any, env: int) -> dict[str, Any]:
    """Returns one env's share of a vector env's infos: arrays with `_key` flags, or a list from `DictInfoToList`."""
    if isinstance(infos, list):
        return dict(infos[env])
    info = {}
    for key, values in infos.items():
        if f"_{key}" in infos and not infos[f"_{key}"][env]:
            continue
        if isinstance(values, dict):
            info[key] = _info_of(values, env)
        elif getattr(values, "ndim", 0) and len(values) > env:
            info[key] = values[env]
    return info
