"""The host's side of training on envs: their steps, random numbers and scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.collection.source import Source
from tfrl.evaluation.scores import mean_scores
from tfrl.training.epochs import Course
from tfrl.training.validation import Validation


class Learner(Course):
    """A family of algorithms adds `update`."""

    def __init__(self, agent: Any, source: Source, info_keys: Sequence[str], steps_of_each_env: int) -> None:
        self._agent = agent
        self._source = source
        self._info_keys = info_keys
        self._steps = steps_of_each_env
        self.steps_per_update = self.steps_of_update = steps_of_each_env * source.size
        self._episodes = 0
        self._latest: dict[str, float] = {}

    def restart(self) -> None:
        self._random: np.random.Generator = self._agent._generator()
        self._source.restart(self._random)

    def scores(self, *, new_epoch: bool) -> dict[str, float]:
        """The means over the epoch's episodes, with something finite to say when it has none."""
        if new_epoch:
            self._episodes = 0
        if finished := self._source.pop_finished():
            self._episodes += len(finished)
            share = len(finished) / self._episodes
            for name, mean in mean_scores(finished, self._info_keys).items():
                self._latest[name] = (1 - share) * self._latest.get(name, 0.0) + share * mean
        scores = self._latest or mean_scores(self._source.running(), ()) | dict.fromkeys(self._info_keys, 0.0)
        return {**scores, "episodes": self._episodes}

    def shares_envs_with(self, validation: Validation) -> bool:
        return validation.envs is not None and validation.envs.origin is self._source.origin
