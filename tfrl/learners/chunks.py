"""Supervised learning of chunks of actions, each with the observations that came before it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.learners.dataset import DatasetArrays, DatasetLearner, DatasetSettings, Demonstrations
from tfrl.learners.learner import Trainable

_MEASURED_NUMBERS = 2**23
"""The statistics are taken from evenly spread steps whose fields have about so many numbers."""


class ChunkLearner(DatasetLearner):
    """Past an episode's end a chunk repeats the last action, and before its start a history repeats the first step.

    Args:
        vectors: The indices of the observation's leaves that the history has.
        noise_size: How many normal numbers each row gets.
        add_statistics: Takes the fields of many rows, before the first update.
    """

    def __init__(
        self,
        model: Trainable[DatasetSettings, DatasetArrays],
        chunk_size: int,
        history: int,
        vectors: Sequence[int],
        noise_size: int,
        add_statistics: Callable[[dict[str, Any]], Any],
    ) -> None:
        super().__init__(model)
        self._ahead, self._behind = np.arange(chunk_size), np.arange(1, history)
        self._vectors, self._noise_size, self._add_statistics = vectors, noise_size, add_statistics

    def observe(self, data: Demonstrations) -> None:
        super().observe(data)
        numbers = self._noise_size + sum(leaf[0].size for leaf in data.observations)
        rows = np.linspace(0, len(data) - 1, min(len(data), max(256, _MEASURED_NUMBERS // numbers))).astype(int)
        self._add_statistics(self.fields(data, rows, np.random.default_rng(0)))

    def states(self, data: Demonstrations) -> list[np.ndarray]:
        return []

    def fields(self, data: Demonstrations, rows: np.ndarray, random: np.random.Generator) -> dict[str, Any]:
        spaces, stops = self.model.spaces, np.cumsum(data.lengths)
        episodes = np.searchsorted(stops, rows, side="right")
        ahead = np.minimum(rows[:, None] + self._ahead, stops[episodes, None] - 1)
        behind = np.maximum(rows[:, None] - self._behind, (stops - data.lengths)[episodes, None])
        past = [data.observations[index][behind].reshape(*behind.shape, -1) for index in self._vectors]
        return {
            "observations": spaces.observation.unflatten(leaf[rows] for leaf in data.observations),
            "past": np.concatenate(past, -1, dtype="float32").reshape(len(rows), -1) if past else None,
            "actions": spaces.action.unflatten(leaf[ahead] for leaf in data.actions),
            "noise": random.standard_normal((len(rows), self._noise_size), "float32"),
            "times": random.random((len(rows), 1), "float32"),
        }
