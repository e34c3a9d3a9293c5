"""The unit in which an agent with a replay buffer learns rewards and values."""

from typing import Any

import keras
from keras import ops

from tfrl.backend import Tensor

_HALF_LIFE = 2000
"""The gradient steps after which a size that has not come again counts half."""
_LOWEST, _HIGHEST, _HEADROOM = 0.25, 1.01, 1.5
"""The unit moves when the size leaves the first two shares of it, and becomes the third times that size."""


class RewardUnit(keras.layers.Layer):
    """Follows the size of the rewards in a few large steps, so that values keep their meaning in between.

    Attributes:
        unit: It is 0 until the first reward.
        size: The largest size that has been measured lately.
    """

    def __init__(self) -> None:
        super().__init__(name="reward_unit", dtype="float32")
        self.unit = self.add_weight(shape=(), initializer="zeros", trainable=False, name="unit")
        self.size = self.add_weight(shape=(), initializer="zeros", trainable=False, name="size")
        self.built = True

    @property
    def value(self) -> Tensor:
        return ops.where(self.unit.value > 0, self.unit.value, 1.0)

    def follow(self, size: Tensor, steps: Tensor, trust: Tensor) -> Tensor:
        """Takes a size before so many gradient steps, and returns the factor that brings values into the new unit.

        Without `trust` it starts afresh. The first unit leaves the values as they are, which have meant nothing so far.
        """
        unit, held = self.unit * trust, self.size * trust
        decayed = held * ops.power(0.5, ops.cast(steps, "float32") / _HALF_LIFE)
        held = ops.where(size > 0, ops.maximum(size, decayed), held)
        has_left = ops.logical_or(held < _LOWEST * unit, held > _HIGHEST * unit)
        new = ops.where(unit > 0, ops.where(has_left, _HEADROOM * held, unit), held)
        self.size.assign(held)
        self.unit.assign(new)
        return ops.where(unit > 0, unit / self.value, 1.0)

    def make_room(self, share: Tensor) -> None:
        """Notes that this share of the unit was needed."""
        self.size.assign(ops.maximum(self.size.value, share * self.unit))

    def forget(self) -> None:
        self.set_weights([0 * weight for weight in self.get_weights()])

    def load_own_variables(self, store: Any) -> None:
        """An agent of format version 1 or 2 has no unit."""
        super().load_own_variables(store) if len(store.keys()) else self.forget()


def mean_of_nonzero(sizes: Tensor) -> Tensor:
    return ops.sum(sizes) / ops.maximum(ops.sum(ops.cast(sizes > 0, "float32")), 1.0)


def typical_size(sizes: Tensor) -> Tensor:
    """Returns the root mean square of those that are not 0, so that a sparse reward has the size of a dense one."""
    largest = ops.max(sizes)
    shares = sizes / ops.where(largest > 0, largest, 1.0)  # Their own squares might leave float32's range.
    return largest * ops.sqrt(mean_of_nonzero(ops.square(shares)))
