"""Running statistics of observations and rewards. They change only when a training loop calls `update`."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl.backend import Tensor
from tfrl.errors import InputError

CLIP = 10.0
"""How many deviations a normalised observation may lie from the mean."""
_EPSILON = 1e-8


class Moments(keras.layers.Layer):
    """The mean and variance of every row that `update` has seen."""

    def __init__(self, shape: tuple[int, ...], name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.mean = self.add_weight(shape=shape, initializer="zeros", trainable=False, name="mean")
        self.variance = self.add_weight(shape=shape, initializer="ones", trainable=False, name="variance")
        self.count = self.add_weight(shape=(), initializer="zeros", trainable=False, name="count")

    def update(self, count: Tensor, mean: Tensor, variance: Tensor) -> None:
        """Pools the moments of some more rows with those so far (Chan et al. 1979)."""
        self.count.assign_add(count)
        share = count / self.count.value
        shift = mean - self.mean
        self.variance.assign((1 - share) * (self.variance + share * ops.square(shift)) + share * variance)
        self.mean.assign_add(share * shift)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape


class Standardizer(Moments):
    """Brings each feature to a mean of 0 and a deviation of 1. The features are flat, but come from `shape`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__((math.prod(shape),), "normalizer")
        self._shape = shape
        self.build((None, *self.mean.shape))

    def set(self, mean: Any, variance: Any, *, count: float = 1e6) -> None:
        """Brings in statistics from elsewhere, in the env's own units.

        Args:
            mean: One number for each feature, flat or in the observation's shape, or what broadcasts to that shape.
            variance: Likewise.
            count: How many observations they weigh as, if training goes on.
        """
        means, variances = self._flat("mean", mean), self._flat("variance", variance)
        if variances.min() < 0 or not count > 0:
            raise InputError(
                f"variance goes down to {variances.min()} and count is {count}, but both must be positive."
            )
        for variable, value in (self.mean, means), (self.variance, variances), (self.count, np.float32(count)):
            variable.assign(value)

    def _flat(self, name: str, values: Any) -> np.ndarray:
        try:
            array = np.asarray(values, "float32")
            if array.shape not in [self.mean.shape, (1, *self._shape)]:
                array = np.broadcast_to(array, self._shape)
        except (TypeError, ValueError):
            raise InputError(f"{name} has shape {np.shape(values)}, but must fit the shape {self._shape}.") from None
        if not np.isfinite(array).all():
            raise InputError(f"{name} holds NaN or infinity. Give finite numbers.")
        return array.ravel()

    def affine_map(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the scale and the offset that `call` applies before it clips."""
        scale = 1 / np.sqrt(self.variance.numpy().astype("float64") + _EPSILON)
        return scale, -self.mean.numpy() * scale

    def call(self, values: Tensor) -> Tensor:
        return ops.clip((values - self.mean) * ops.rsqrt(self.variance + _EPSILON), -CLIP, CLIP)


class RewardScaler(Moments):
    """Divides rewards by the root mean square of the returns, so that the critic learns values near 1.

    Unlike the deviation, that is not zero when all returns are alike. So rewards need no clipping, and values
    convert back to the env's units exactly.
    """

    def __init__(self) -> None:
        super().__init__((), "reward_scaler")
        self.build(())

    def observe(self, returns: Tensor) -> None:
        self.update(float(math.prod(returns.shape)), ops.mean(returns), ops.var(returns))

    @property
    def scale(self) -> Tensor:
        return ops.sqrt(self.variance + ops.square(self.mean) + _EPSILON)

    def call(self, rewards: Tensor) -> Tensor:
        return rewards / self.scale
