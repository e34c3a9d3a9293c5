"""A replay buffer and demonstrations read as one, for a fixed share of each minibatch (Ball et al. 2023)."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from tfrl.core.nests import map_nest
from tfrl.replay.buffer import NO_ROW, Replay
from tfrl.replay.samplers import Draw, Reader


class Mixture:
    """Has what a feed reads of a `Replay`. The demonstrations' rows follow the last that the buffer can have.

    Args:
        reader: What the buffer's own steps are read from. With hindsight, it gives them other goals.
    """

    def __init__(self, replay: Replay, demonstrations: Replay, reader: Reader | None) -> None:
        self._own, self._shown, self._reader = replay, demonstrations, reader or replay
        self.spaces = replay.spaces
        self.columns = {
            name: _Column(self._read, lambda part, rows, name=name: part.columns[name][rows]) for name in replay.columns
        }
        self.successors = _Column(self._follow, lambda part, rows: part.successors[rows])

    def __len__(self) -> int:
        return len(self._own)

    def observations(self, rows: np.ndarray, *, after: bool) -> list[np.ndarray]:
        return list(self._read(lambda part, at: tuple(part.observations(at, after=after)), rows, self._reader))

    def outcomes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._read(lambda part, at: part.outcomes(at), rows, self._reader)

    def actions(self, rows: np.ndarray) -> list[np.ndarray]:
        return list(self._read(lambda part, at: tuple(part.actions(at)), rows))

    def next_in_episode(self, rows: np.ndarray) -> np.ndarray:
        return self._follow(Replay.next_in_episode, rows)

    def predecessors(self, rows: np.ndarray) -> np.ndarray:
        return self._follow(Replay.predecessors, rows)

    def _read(self, read: Callable[..., Any], rows: np.ndarray, own: Reader | None = None) -> Any:
        """Reads both sides in the whole shape of the rows, since a reader with other goals goes by their places."""
        shown, first = rows >= self._own.capacity, self._own.capacity
        sides = read(self._shown, np.where(shown, rows - first, 0)), read(own or self._own, np.where(shown, 0, rows))
        return map_nest(
            lambda theirs, ours: np.where(shown.reshape(shown.shape + (1,) * (ours.ndim - shown.ndim)), theirs, ours),
            *sides,
        )

    def _follow(self, link: Callable[..., np.ndarray], rows: np.ndarray) -> np.ndarray:
        linked = self._read(link, rows)
        return np.where((rows >= self._own.capacity) & (linked != NO_ROW), linked + self._own.capacity, linked)


class _Column:
    """Stands for an array with an entry for each row of both sides."""

    def __init__(self, across: Callable[..., np.ndarray], read: Callable[..., np.ndarray]) -> None:
        self._across, self._read = across, read

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._across(self._read, rows)


def mixed(
    replay: Replay, demonstrations: Replay, draw: Draw, own: int, random: np.random.Generator
) -> tuple[Replay, Draw]:
    """Replaces all but the first `own` rows of each minibatch by demonstrations, which weigh as much as those do."""
    rows, weights = draw.rows.copy(), draw.weights
    rows[:, own:] = replay.capacity + random.integers(len(demonstrations), size=rows[:, own:].shape)
    if weights is not None:
        weights = np.where(rows < replay.capacity, weights, weights[:, :own].mean(axis=1, keepdims=True))
    return cast(Replay, Mixture(replay, demonstrations, draw.relabelled)), Draw(rows, weights)
