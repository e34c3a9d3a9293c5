"""Which rows of a replay buffer are learned from."""

from typing import NamedTuple, Protocol

import numpy as np

from tfrl.replay.buffer import Replay
from tfrl.replay.sum_tree import SumTree

_SMALLEST_ERROR = 1e-5
"""Added to each error, so that every step may still be drawn."""
_LARGEST_ERROR = 1e30
_SHARE_OF_LARGEST = 0.9
_REFERENCE_SHARES = (np.arange(32) + 0.5) / 32


class Reader(Protocol):
    """What steps are read from: a replay buffer, or a view of it with other goals."""

    def observations(self, rows: np.ndarray, *, after: bool) -> list[np.ndarray]: ...

    def outcomes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...


class Draw(NamedTuple):
    """Arrays of shape (minibatches, rows)."""

    rows: np.ndarray
    weights: np.ndarray | None = None
    """The importance weights, unless all rows were equally likely."""
    relabelled: Reader | None = None
    """With hindsight, what the steps are read from in place of the buffer."""


class UniformSampler:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay

    def draw(self, shape: tuple[int, int], random: np.random.Generator, importance_exponent: float) -> Draw:
        return Draw(random.integers(len(self._replay), size=shape))


class PrioritizedSampler:
    """Draws rows in proportion to a power of their latest errors (Schaul et al. 2016, arXiv:1511.05952).

    A step that has not been learned from yet has the largest priority that there has been. An error below
    `floor` counts as that.
    """

    def __init__(self, replay: Replay, exponent: float, floor: float = 0.0) -> None:
        self._replay, self._exponent, self._floor = replay, exponent, floor
        self._generation: int | None = None
        self._largest = 1.0

    def draw(self, shape: tuple[int, int], random: np.random.Generator, importance_exponent: float) -> Draw:
        """Each minibatch takes one row from each equal slice of the total, and its weights are at most 1."""
        self._catch_up()
        rows = self._tree.find((np.arange(shape[1]) + random.random(shape)) / shape[1])
        if not importance_exponent:
            return Draw(rows, np.ones(shape, "float32"))
        priorities = self._tree.get(rows)
        # A minibatch of a few sequences has too few draws to hold a low priority of its own.
        usual_lowest = self._tree.get(self._tree.find(_REFERENCE_SHARES)).min()
        weights = (np.minimum(priorities.min(axis=1, keepdims=True), usual_lowest) / priorities) ** importance_exponent
        return Draw(rows, weights.astype("float32"))

    def update(self, rows: np.ndarray, errors: np.ndarray) -> None:
        """Takes (minibatches, rows), and the errors of the sequence at each, as (minibatches, steps, rows).

        A sequence's error lies mostly with its largest one, which a mean would wash out (Kapturowski et al. 2019).
        """
        sizes = np.nan_to_num(abs(errors.astype("float64")), nan=_LARGEST_ERROR, posinf=_LARGEST_ERROR)
        sizes = _SHARE_OF_LARGEST * sizes.max(axis=1) + (1 - _SHARE_OF_LARGEST) * sizes.mean(axis=1)
        priorities = np.maximum(sizes.ravel() + _SMALLEST_ERROR, self._floor) ** self._exponent
        self._tree.set(rows.ravel(), priorities)
        self._largest = max(self._largest, float(priorities.max()))

    def dump(self) -> dict[str, np.ndarray]:
        self._catch_up()
        return {"priorities": self._tree.get(np.arange(len(self._replay))), "largest": np.array(self._largest)}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """Takes what `dump` gave, once the buffer has its steps back."""
        self._catch_up()
        self._tree.set(np.arange(len(self._replay)), arrays["priorities"])
        self._largest = float(arrays["largest"])

    def _catch_up(self) -> None:
        """Gives the steps that the buffer has gained their first priority."""
        replay = self._replay
        if self._generation != replay.generation:
            self._tree, self._largest = SumTree(replay.capacity), 1.0
            self._generation, self._known = replay.generation, 0
        if self._known < replay.added:
            new = np.arange(max(self._known, replay.added - len(replay)), replay.added)
            self._tree.set(new % replay.capacity, self._largest)
            self._known = replay.added
