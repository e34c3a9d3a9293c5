"""Which rows of a replay buffer are learned from, and the steps around them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from tfrl.replay.buffer import NO_ROW, Replay

_SMALLEST_ERROR = 1e-5
"""Added to each error, so that every step may still be drawn."""
_LARGEST_ERROR = 1e30
_SHARE_OF_LARGEST = 0.9
_REFERENCE_SHARES = (np.arange(32) + 0.5) / 32
OutcomesAt = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From rows to the rewards and terminations that are learned from."""


class SumTree:
    """A binary tree in which each node is the sum of its children. Every call works on whole arrays of leaves."""

    def __init__(self, size: int) -> None:
        self._depth = (size - 1).bit_length()
        self._first_leaf = 1 << self._depth
        self._nodes = np.zeros(2 * self._first_leaf)

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def get(self, leaves: np.ndarray) -> np.ndarray:
        return self._nodes[self._first_leaf + leaves]

    def set(self, leaves: np.ndarray, weights: np.ndarray | float) -> None:
        """Sets some weights. The sums are made anew from the children, so that rounding errors never add up."""
        nodes = self._first_leaf + leaves
        self._nodes[nodes] = weights
        for _ in range(self._depth):
            self._nodes[nodes >> 1] = self._nodes.take(nodes) + self._nodes.take(nodes ^ 1)
            nodes = nodes >> 1

    def find(self, shares: np.ndarray) -> np.ndarray:
        """Returns the leaves at which the running sum passes these shares of the total. None has a weight of 0."""
        nodes, rest = np.ones(shares.shape, int), shares * self.total
        for _ in range(self._depth):
            left = self._nodes.take(2 * nodes)
            goes_right = (rest >= left) & (self._nodes.take(2 * nodes + 1) > 0)
            nodes, rest = 2 * nodes + goes_right, rest - left * goes_right
        return nodes - self._first_leaf


class Reader(Protocol):
    """What steps are read from: a replay buffer, or a view of it with other goals."""

    def observations(self, rows: np.ndarray, *, after: bool) -> list[np.ndarray]: ...

    def outcomes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...


class Draw(NamedTuple):
    """The rows that a sampler drew, in arrays of shape (minibatches, rows)."""

    rows: np.ndarray
    weights: np.ndarray | None = None
    """The importance weights, unless all rows were equally likely."""
    relabelled: Reader | None = None
    """With hindsight, what the steps are read from in place of the buffer."""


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
            self._tree.set(replay.rows_since(self._known), self._largest)
            self._known = replay.added


class NSteps(NamedTuple):
    """The steps from some rows on. Each list has n arrays, which are shaped like those rows.

    A return stops early at the end of its episode, or at the newest step of it. Its last row is then repeated, with a
    weight of 0.
    """

    rows: list[np.ndarray]
    weights: list[np.ndarray]
    """How much each step's reward counts in the return."""
    returns: np.ndarray
    discounts: np.ndarray
    """How much the value after the last step counts."""
    peaks: np.ndarray
    """The size of the largest reward in the return."""


def n_steps(replay: Replay, rows: np.ndarray, *, n: int, gamma: float, outcomes_at: OutcomesAt) -> NSteps:
    """Follows each row for up to `n` steps of its episode, and sums their discounted rewards."""
    returns, ended = outcomes_at(rows)
    steps, weights, discounts = [rows], [np.ones(rows.shape)], gamma * ~ended
    peaks = abs(returns)
    for _ in range(n - 1):
        following = replay.next_in_episode(rows)
        goes_on = (following != NO_ROW) & (discounts > 0)
        steps.append(rows := np.where(goes_on, following, rows))
        weights.append(discounts * goes_on)
        rewards, ended = outcomes_at(rows)
        returns, peaks = returns + weights[-1] * rewards, np.maximum(peaks, abs(rewards))
        discounts = np.where(goes_on, discounts * (gamma * ~ended), discounts)
    return NSteps(steps, weights, returns, discounts, peaks)


def windows(
    replay: Replay, rows: np.ndarray, *, before: int, length: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the steps around (minibatches, sequences) rows, along a new middle axis: `before` that lead up to each
    row, and `length` from it on. The second array marks each step that does not follow from the one before it.

    A window runs on into the env's next episode, so that none needs padding, and an episode's first steps are learned
    from as often as its others. After an env's newest step it goes on at a random row, and its oldest step is repeated.
    """
    steps = [rows]
    is_cut: list[np.ndarray] = []
    for _ in range(before):
        earlier = replay.predecessors(steps[0])
        is_cut.insert(0, earlier == NO_ROW)
        steps.insert(0, np.where(is_cut[0], steps[0], earlier))
    is_cut.insert(0, np.ones(rows.shape, bool))
    for elsewhere in random.integers(len(replay), size=(length - 1, *rows.shape)):
        following = replay.successors[steps[-1]]
        is_cut.append(following == NO_ROW)
        steps.append(np.where(is_cut[-1], elsewhere, following))
    window = np.stack(steps, axis=1)
    return window, np.stack(is_cut, axis=1) | replay.columns["firsts"][window]
