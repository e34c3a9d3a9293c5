"""Scoring an agent between epochs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np

from tfrl.core import Nest, whole_number
from tfrl.core.costs import CostRule
from tfrl.envs.batch import EnvBatch
from tfrl.envs.factory import EnvSource, open_envs
from tfrl.envs.scores import mean_scores
from tfrl.evaluation.rollouts import MOST_ENVS, play
from tfrl.runtime import Actor


class ComparingCallback(keras.callbacks.Callback):
    """A callback that compares the agent with other policies. With a validation env, `fit` gives it `scores_of`."""

    scores_of: Callable[[Actor], dict[str, float]] | None = None


class Validation:
    """When an agent is scored, and by what.

    Attributes:
        envs: Where the greedy policy plays while this is `opened`, if anywhere.
        scorers: Functions whose figures are logged with `val_` in front.
    """

    def __init__(
        self, env: EnvSource | None, episodes: int, frequency: int, info_keys: Sequence[str], limit: int | None
    ) -> None:
        self._env, self._limit, self.info_keys = env, limit, info_keys
        self._episodes = whole_number("validation_episodes", episodes)
        self._frequency = whole_number("validation_freq", frequency)
        self.envs: EnvBatch | None = None
        self.scorers: list[Callable[[], dict[str, float]]] = []

    @contextlib.contextmanager
    def opened(self, actor: Actor, observations: Nest, seed: Callable[[], int], cost_rule: CostRule) -> Iterator[None]:
        """Opens the envs, and compiles the actor on these observations. A backup may yet change the agent's seed."""
        if self._env is None:
            yield
            return
        count, space = min(self._episodes, MOST_ENVS), actor.spaces.observation
        with open_envs(
            self._env, spaces=actor.spaces, default_num_envs=count, max_episode_steps=self._limit, cost_rule=cost_rule
        ) as envs:
            actor.act_batch(space.unflatten(leaf[[0] * envs.size] for leaf in space.flatten(observations)))
            self.envs, self._seed = envs, seed
            self.scorers.append(lambda: self.played(actor))
            yield

    def played(self, actor: Actor) -> dict[str, float]:
        """Returns any actor's figures on the validation's episodes."""
        assert self.envs is not None
        # Far from the small seeds that people evaluate with, so choosing the best epoch does not flatter that.
        first = int(np.random.default_rng(self._seed()).integers(2**20, 2**30))
        return mean_scores(play(actor, self.envs, self._episodes, deterministic=True, seed=first), self.info_keys)

    def is_due(self, epoch: int) -> bool:
        return bool(self.scorers) and (epoch + 1) % self._frequency == 0

    def scores(self) -> dict[str, float]:
        return {name: value for scorer in self.scorers for name, value in scorer().items()}
