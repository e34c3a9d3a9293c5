"""A Gymnasium vector env, in any autoreset mode, as a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfrl.envs.batch import EnvBatch, Step, with_rows
from tfrl.spaces import Nest, Spaces


class VectorEnvs(EnvBatch):
    def __init__(self, env: VectorEnv) -> None:
        super().__init__(Spaces(env.single_observation_space, env.single_action_space), env.num_envs, env.unwrapped)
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
            self._real = ~mask
            return with_rows(observations, ended, [array[ended] for array in self._acted_on])
        fresh = self._leaves(self._env.reset(options={"reset_mask": mask})[0])
        return with_rows(observations, ended, [array[ended] for array in fresh])

    def _step(self, actions: Sequence[np.ndarray]) -> Step:
        self._acted_on = self._observations
        observations, rewards, terminations, truncations, self._infos = self._env.step(
            self.spaces.action.unflatten(actions)
        )
        real, self._real = self._real, self._all_real
        rewards = np.where(real, np.asarray(rewards, float).reshape(-1), 0.0)
        terminations, truncations = (np.asarray(flag, bool).reshape(-1) & real for flag in (terminations, truncations))
        leaves = self._leaves(observations)
        if self._mode is AutoresetMode.SAME_STEP and (ended := np.flatnonzero(terminations | truncations).tolist()):
            self._after_reset = leaves
            leaves = with_rows(leaves, ended, self._stack([self._infos["final_obs"][env] for env in ended]))
        return Step(leaves, rewards, terminations, truncations, real)

    def _final_info(self, env: int) -> dict[str, Any]:
        if isinstance(self._infos, list):  # Gymnasium's DictInfoToList wrapper.
            return dict(self._infos[env])
        infos = self._infos.get("final_info", self._infos)
        return {
            key: values[env]
            for key, values in infos.items()
            if np.shape(values)[:1] == (self.size,) and infos.get(f"_{key}", self._all_real)[env]
        }

    def _leaves(self, observations: Nest) -> list[np.ndarray]:
        return self._copy(self.spaces.observation.flatten(observations), self.size)
