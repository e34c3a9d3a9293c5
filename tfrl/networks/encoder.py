"""From observations as the env gives them to what a torso takes."""

import keras
from keras import ops

from tfrl.backend import Tensor
from tfrl.networks.normalizers import Standardizer
from tfrl.spaces import Nest, Space


class Encoder(keras.layers.Layer):
    """Normalises a Box, and makes a Discrete one-hot."""

    def __init__(self, space: Space, *, normalize: bool) -> None:
        super().__init__(name="encoder", dtype="float32")
        self.space = space
        (self.leaf,) = space.leaves
        self.shape = self.leaf.shape if self.leaf.kind == "Box" else (int(self.leaf.choices),)
        self.normalizer = Standardizer(self.shape, "normalizer") if normalize and self.leaf.kind == "Box" else None
        self.build((None, *self.leaf.shape))

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if self.normalizer is not None:
            self.normalizer.build(input_shape)

    def call(self, observations: Nest) -> Tensor:
        if self.leaf.kind != "Box":
            return ops.one_hot(observations - int(self.leaf.low), self.shape[0])
        values = ops.cast(observations, "float32")
        return values if self.normalizer is None else self.normalizer(values)

    def update(self, observations: Nest) -> None:
        """Adds a batch to the running statistics."""
        if self.normalizer is not None:
            self.normalizer.update(ops.cast(observations, "float32"))

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (None, *self.shape)
