"""Scoring an agent between epochs."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.envs.batch import EnvBatch
from tfrl.envs.opening import EnvSource, open_envs
from tfrl.errors import whole_number
from tfrl.evaluation.evaluating import MOST_ENVS, play
from tfrl.evaluation.scores import mean_scores


class Validation:
    """When an agent is scored, and by what.

    Attributes:
        envs: Where the greedy policy plays, once `open` has been called, if anywhere.
        scorers: Functions whose figures are logged with `val_` in front.
    """

    def __init__(self, env: EnvSource | None, episodes: int, frequency: int) -> None:
        self._env = env
        self._episodes = whole_number("validation_episodes", episodes)
        self._frequency = whole_number("validation_freq", frequency)
        self.envs: EnvBatch | None = None
        self.info_keys: Sequence[str] = ()
        self.scorers: list[Callable[[], dict[str, float]]] = []

    def open(
        self, agent: Any, stack: contextlib.ExitStack, info_keys: Sequence[str], max_episode_steps: int | None
    ) -> None:
        self.info_keys = info_keys
        if self._env is None:
            return
        count = min(self._episodes, MOST_ENVS)
        opening = open_envs(self._env, spaces=agent.spaces, default_num_envs=count, max_episode_steps=max_episode_steps)
        self.envs = envs = stack.enter_context(opening)
        kept = agent.spaces.observation.flatten(agent._observations.get())
        agent.act_batch(agent.spaces.observation.unflatten(leaf[[0] * envs.size] for leaf in kept))  # Compiles it now.

        def score() -> dict[str, float]:
            # Far from the small seeds that people evaluate with, so choosing the best epoch does not flatter that.
            seed = int(np.random.default_rng(agent.seed).integers(2**20, 2**30))
            return mean_scores(play(agent, envs, self._episodes, deterministic=True, seed=seed), info_keys)

        self.scorers.append(score)

    def is_due(self, epoch: int) -> bool:
        return bool(self.scorers) and (epoch + 1) % self._frequency == 0

    def scores(self) -> dict[str, float]:
        return {name: value for scorer in self.scorers for name, value in scorer().items()}
