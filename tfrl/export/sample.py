"""The few real observations that an agent keeps, to check its exports on."""

from typing import Any

import numpy as np

from tfrl.core import Nest, Spaces
from tfrl.core.noise import draw

MOST_ROWS = 256
MOST_BYTES = 2**20


class ObservationSample:
    """Starts as random members of the space, and is replaced by real observations as training goes."""

    def __init__(self, spaces: Spaces) -> None:
        self._space = space = spaces.observation
        self._mask = spaces.mask
        self._rows = int(np.clip(MOST_BYTES // space.tensor_nbytes, 8, MOST_ROWS))
        self._leaves: list[np.ndarray] = []

    def add(self, leaves: list[np.ndarray]) -> None:
        """Keeps evenly spaced rows of a batch, and as many older ones as there is room for."""
        leaves = self._space.as_tensors(leaves)
        stride = -(-len(leaves[0]) // self._rows)
        older = self._leaves or [leaf[:0] for leaf in leaves]
        self._leaves = [
            np.concatenate([new[::stride], old])[: self._rows] for new, old in zip(leaves, older, strict=True)
        ]

    @property
    def is_real(self) -> bool:
        return bool(self._leaves)

    def get(self) -> Nest:
        return self._space.unflatten(self._leaves or self._random_leaves())

    def repeated(self) -> Nest:
        """Returns `get`, repeated up to the most rows that are kept, so that a function of it compiles once."""
        leaves = self._space.flatten(self.get())
        return self._space.unflatten(leaf[np.arange(self._rows) % len(leaf)] for leaf in leaves)

    def _random_leaves(self) -> list[np.ndarray]:
        random = np.random.default_rng(0)
        leaves = [draw(leaf, self._rows, random) for leaf in self._space.leaves]
        if self._mask:
            leaves[self._mask.index].reshape(self._rows, -1)[:, self._mask.starts] = 1
        return leaves

    def save(self, store: Any) -> None:
        for index, leaf in enumerate(self._leaves):
            store[f"observations_{index}"] = leaf

    def load(self, store: Any) -> None:
        keys = [f"observations_{index}" for index in range(len(self._space.leaves))]
        self._leaves = [np.array(store[key]) for key in keys if key in store.keys()]  # noqa: SIM118
