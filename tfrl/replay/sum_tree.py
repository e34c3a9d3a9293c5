"""Drawing in proportion to weights that keep changing."""

import numpy as np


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
        """Sums are made anew from the children, so that rounding errors never add up."""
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
