"""The head for each kind of action."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor, tfd
from tfrl.distributions import noise as noises
from tfrl.spaces import Leaf


class Head(keras.layers.Layer):
    """Calling a head on features gives the parameters that its other methods take."""

    def __init__(self, leaf: Leaf, width: int) -> None:
        super().__init__(name="head")
        self.leaf = leaf
        self.noise_size = width
        # Small weights make the first policy nearly the same everywhere, and nearly uniform.
        self.dense = keras.layers.Dense(width, kernel_initializer=keras.initializers.Orthogonal(0.01))

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.dense.build(input_shape)

    def call(self, features: Tensor) -> Tensor:
        return self.dense(features)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return self.dense.compute_output_shape(input_shape)

    def distribution(self, parameters: Tensor) -> Any:
        """Returns the TFP distribution of samples."""
        raise NotImplementedError

    def sample(self, parameters: Tensor, noise: Tensor | None) -> Tensor:
        """Returns the sample that uniform noise stands for, or without noise the likeliest one."""
        raise NotImplementedError

    def to_action(self, sample: Tensor) -> Tensor:
        """Returns a sample in the env's units."""
        raise NotImplementedError


class CategoricalHead(Head):
    """A Discrete action. Samples count from 0."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf, int(leaf.choices))

    def distribution(self, parameters: Tensor) -> Any:
        return tfd.Categorical(logits=parameters)

    def sample(self, parameters: Tensor, noise: Tensor | None) -> Tensor:
        return backend.argmax(parameters if noise is None else parameters + noises.gumbel(noise))

    def to_action(self, sample: Tensor) -> Tensor:
        return sample + int(self.leaf.low)


class GaussianHead(Head):
    """A Box action, from a diagonal Gaussian. Samples are flat, in units where finite bounds are ±1."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf, leaf.size)
        self.log_std = self.add_weight(shape=(leaf.size,), initializer="zeros", name="log_std")

    def distribution(self, parameters: Tensor) -> Any:
        return tfd.MultivariateNormalDiag(parameters, ops.exp(self.log_std))

    def sample(self, parameters: Tensor, noise: Tensor | None) -> Tensor:
        return parameters if noise is None else parameters + ops.exp(self.log_std) * noises.normal(noise)

    def to_action(self, sample: Tensor) -> Tensor:
        leaf = self.leaf
        low, high = (
            np.where(leaf.bounded, bound, side).ravel() for bound, side in ((leaf.low, -1.0), (leaf.high, 1.0))
        )
        action = sample * np.float32((high - low) / 2) + np.float32((high + low) / 2)
        action = ops.minimum(
            ops.maximum(action, leaf.low.ravel().astype("float32")), leaf.high.ravel().astype("float32")
        )
        if leaf.tensor_dtype != "float32":
            action = ops.cast(ops.round(action), leaf.tensor_dtype)
        return ops.reshape(action, (-1, *leaf.shape))


def head_for(leaf: Leaf) -> Head:
    return GaussianHead(leaf) if leaf.kind == "Box" else CategoricalHead(leaf)
