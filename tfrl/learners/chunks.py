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

    A policy that trusts its history copies its own motion, and so stays still once it has stopped. Some rows therefore
    get the history of a standstill. Every row is also moved a little, so that it learns the way back to the actions.

    Args:
        vectors: The indices of the observation's leaves that the history has.
        noise_size: How many normal numbers each row gets.
        jitter: The size of that move, whose covariance is otherwise the data's own.
        dropout: The share of the rows that lose their history.
        add_statistics: Takes the fields of many rows, before the first update.
    """

    def __init__(
        self,
        model: Trainable[DatasetSettings, DatasetArrays],
        chunk_size: int,
        history: int,
        vectors: Sequence[int],
        noise_size: int,
        jitter: float,
        dropout: float,
        add_statistics: Callable[[dict[str, Any]], Any],
    ) -> None:
        super().__init__(model)
        self._ahead, self._behind = np.arange(chunk_size), np.arange(1, history)
        self._vectors, self._noise_size, self._add_statistics = vectors, noise_size, add_statistics
        self._jitter, self._dropout = jitter, dropout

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
        behind = np.where(random.random((len(rows), 1)) < self._dropout, rows[:, None], behind)
        seen, past, pairs = (
            [leaf[rows] for leaf in data.observations],
            [],
            random.integers(len(data), size=(2, len(rows))),
        )
        for index in self._vectors:
            values, move = data.observations[index], np.zeros_like(seen[index])
            if np.issubdtype(spaces.observation.leaves[index].dtype, np.floating):
                move = self._jitter * 0.5**0.5 * (values[pairs[0]] - values[pairs[1]])
            seen[index] = seen[index] + move
            past += [(values[behind] + move[:, None]).reshape(*behind.shape, -1)] if behind.size else []
        return {
            "observations": spaces.observation.unflatten(seen),
            "past": np.concatenate(past, -1, dtype="float32").reshape(len(rows), -1) if past else None,
            "actions": spaces.action.unflatten(leaf[ahead] for leaf in data.actions),
            "noise": random.standard_normal((len(rows), self._noise_size), "float32"),
            "times": random.random((len(rows), 1), "float32"),
        }
