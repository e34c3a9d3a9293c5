"""The running size of some differences, by which terms of a loss that have different units are weighed."""

import keras
from keras import ops

from tfrl.backend import Tensor

_SMALLEST = 1e-6


class RunningSpread(keras.layers.Layer):
    """The root mean square of the latest differences."""

    def __init__(self) -> None:
        super().__init__(name="spread", dtype="float32")
        self.square = self.add_weight(shape=(), initializer="zeros", trainable=False, name="square")
        self.built = True

    @property
    def value(self) -> Tensor:
        return ops.maximum(ops.sqrt(self.square.value), _SMALLEST)

    def follow(self, differences: Tensor, rate: Tensor) -> None:
        """Moves the share `rate` of the way to the size of these differences, and the first time all the way."""
        rate = ops.where(self.square.value > 0, rate, 1.0)
        self.square.assign_add(rate * (ops.mean(ops.square(differences)) - self.square))
