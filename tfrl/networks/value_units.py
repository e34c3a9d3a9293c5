"""The units in which an offline agent learns values."""

import keras
import numpy as np
from keras import ops

from tfrl.backend import Tensor

_SPREAD = 3.0
"""The deviation of the log's returns, in the units that are learned."""


class ValueUnits(keras.layers.Layer):
    """A value is `offset` + `scale` × a network's output. So rewards of any size and sign are learned alike.

    The first log sets both. They then stay, since the networks' outputs would otherwise lose their meaning.
    """

    def __init__(self) -> None:
        super().__init__(name="value_units", dtype="float32")
        self.offset = self.add_weight(shape=(), initializer="zeros", trainable=False, name="offset")
        self.scale = self.add_weight(shape=(), initializer="zeros", trainable=False, name="scale")
        self.built = True

    def adapt(self, returns: np.ndarray) -> None:
        if not self.scale.numpy():
            self.offset.assign(returns.mean())
            self.scale.assign(max(returns.std(), 1e-4 * abs(returns.mean())) / _SPREAD or 1.0)

    def learned_rewards(self, rewards: Tensor, discounts: Tensor) -> Tensor:
        """Returns the rewards whose values are the shifted and scaled ones, also where an episode terminates."""
        return (rewards - self.offset * (1 - discounts)) / self.scale

    def call(self, outputs: Tensor) -> Tensor:
        return ops.add(self.offset, self.scale * outputs)
