"""A batch of ordinary envs, stepped here: `SyncVectorEnv` spends longer on infos than small envs on physics."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.core import InputError, Spaces
from tfrl.envs.batch import EnvBatch, Step, episode_seeds, with_rows
from tfrl.envs.reading import read_spaces


class PlainEnvs(EnvBatch):
    def __init__(self, envs: Sequence[gym.Env]) -> None:
        super().__init__(read_spaces(envs[0]), len(envs), envs[0])
        for env in envs[1:]:
            self.spaces.check_env(Spaces(env.observation_space, env.action_space))
        self.envs = envs

    def reset_all(self, seed: int | None, seed_every_episode: bool) -> list[np.ndarray]:
        self._seeds = episode_seeds(seed, self.size, seed_every_episode)
        return self._reset(range(self.size))

    def reset_ended(self, ended: list[int], observations: list[np.ndarray]) -> list[np.ndarray]:
        return with_rows(observations, ended, self._reset(ended))

    def _reset(self, indices: Sequence[int]) -> list[np.ndarray]:
        results = [self.envs[env].reset(seed=next(self._seeds[env], None)) for env in indices]
        for env, result in zip(indices, results, strict=True):
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise self.malformed(env, "result of reset", result, "an observation and an info")
        return self.stack([observation for observation, _ in results])

    def step_all(self, actions: Sequence[np.ndarray]) -> Step:
        results = [env.step(action) for env, action in zip(self.envs, self.env_actions.rows(actions), strict=True)]
        if len(results[0]) != 5:
            raise InputError(
                f"The env's step returned {len(results[0])} values, but Gymnasium's returns five: observation, reward, "
                "terminated, truncated and info. Split the old `done` into the two flags."
            )
        observations, rewards, terminations, truncations, self._infos = zip(*results, strict=True)
        numbers = self.scalars("reward", rewards, float)
        flags = self.scalars("terminated", terminations, bool), self.scalars("truncated", truncations, bool)
        return Step(self.stack(observations), numbers, flags[0], flags[1], self.no_losses, self.all_real)

    def info_of(self, env: int) -> dict[str, Any]:
        try:
            return dict(self._infos[env])
        except (TypeError, ValueError):
            raise self.malformed(env, "info", self._infos[env], "a dict, which may be empty") from None
