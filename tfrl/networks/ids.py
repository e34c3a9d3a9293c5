"""Strings and large categories, which reach a network as the row numbers of an embedding."""

import dataclasses
import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor
from tfrl.core import Leaf

MOST_ONE_HOT = 1000
"""A Discrete with more choices gets an embedding."""
WIDTH = 16
_USUAL_IDS, _SPARE = 4000, 1.25
_GAIN = 4.0
"""Multiplies a table. A row gets few gradient steps, so each must move it further than a dense weight."""
_EMPTY = np.iinfo("int32").max


@dataclasses.dataclass(frozen=True, eq=False)
class Ids(Leaf):
    """A leaf that a torso gets as numbers from 0, and neither one-hot nor normalised. Its bounds are those numbers'."""


class Vocabulary(keras.layers.Layer):
    """Gives each code that training has seen a row of its own, and all others row 0.

    The codes are weights, so they are saved, restored and exported with the embeddings that they belong to.

    Args:
        label: The observation's entry, for messages.
        room: The fewest codes that it must hold. None leaves some to spare beyond the `known` ones.
        known: How many different strings a log had, or 0.

    Attributes:
        size: The number of rows, which is a power of two.
    """

    def __init__(self, label: str, room: int | None, known: int) -> None:
        super().__init__(dtype="float32")
        self._label, self._has_warned = label, False
        self.size = 2 ** (room or (int(_SPARE * known) + 32 if known else _USUAL_IDS)).bit_length()
        options: dict[str, Any] = {"shape": (self.size,), "dtype": "int", "trainable": False}
        self.codes = self.add_weight(initializer=keras.initializers.Constant(_EMPTY), name="codes", **options)
        self.rows = self.add_weight(initializer="zeros", name="rows", **options)
        self.built = True

    def learn(self, codes: np.ndarray) -> None:
        """Gives the new ones among some codes a row each. If there is not room for all, the commonest go first."""
        known, rows = np.array(self.codes.numpy()), np.array(self.rows.numpy())
        count, codes = np.count_nonzero(rows), codes.ravel()
        new, uses = np.unique(codes[known[np.searchsorted(known, codes)] != codes], return_counts=True)
        kept = new[np.argsort(-uses, kind="stable")[: self.size - 1 - count]]
        if len(kept) < len(new) and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self._label} has more than the {self.size - 1:,} strings that this agent has room for. It treats "
                "further ones as unknown. To learn those too, make a new agent with a larger max_ids.",
                stacklevel=1,
            )
        if len(kept):
            free = np.arange(count, count + len(kept))
            known[free], rows[free] = kept, free + 1
            order = np.argsort(known, kind="stable")
            self.codes.assign(known[order])
            self.rows.assign(rows[order])

    def call(self, codes: Tensor) -> Tensor:
        """Makes a binary search of the sorted codes, since only a SavedModel has an op for a table."""
        known, rows = ops.cast(self.codes.value, "int32"), ops.cast(self.rows.value, "int32")
        places = ops.where(known[self.size // 2] <= codes, self.size // 2, 0)
        for power in reversed(range(self.size.bit_length() - 2)):
            further = places + 2**power
            places = ops.where(backend.take(known, further, axis=0) <= codes, further, places)
        return ops.where(ops.equal(backend.take(known, places, axis=0), codes), backend.take(rows, places, axis=0), 0)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape


class IdEmbedding(keras.layers.Layer):
    """Maps the numbers of a leaf of `Ids` to one flat vector. Strings share a table, and each branch has its own.

    All rows start as zeros, so an id that training has not moved is like one that it never saw.
    """

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(autocast=False)
        ends = np.cumsum(leaf.branches or [int(leaf.high.max()) + 1])
        self._starts, self._count = np.append(0, ends[:-1]).astype("int32"), leaf.size
        self.table = self.add_weight(shape=(int(ends[-1]), WIDTH), initializer="zeros", name="table")
        # Zeros alone would give a ReLU no gradient.
        self.shared = self.add_weight(shape=(WIDTH,), initializer=keras.initializers.RandomNormal(stddev=0.1))
        self.built = True

    def call(self, ids: Tensor) -> Tensor:
        ids = ops.reshape(ids, (-1, self._count))
        rows = backend.take(self.table.value, ids + self._starts if self._starts.any() else ids, axis=0)
        return ops.reshape(_GAIN * rows + self.shared, (-1, self._count * WIDTH))

    def compute_output_shape(self, input_shape: Any) -> tuple[None, int]:
        return None, self._count * WIDTH
