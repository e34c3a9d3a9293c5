"""Running statistics of observations and rewards. They change only when a training loop calls `update`."""

import keras
from keras import ops

from tfrl.backend import Tensor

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

    def update(self, batch: Tensor) -> None:
        """Pools a batch's moments with those so far (Chan et al. 1979)."""
        self.count.assign_add(float(batch.shape[0]))
        share = batch.shape[0] / self.count.value
        offsets = batch - self.mean  # Small even where the mean is large, which keeps float32 accurate.
        shift = ops.mean(offsets, axis=0)
        spread = ops.mean(ops.square(offsets - shift), axis=0)
        self.variance.assign((1 - share) * (self.variance + share * ops.square(shift)) + share * spread)
        self.mean.assign_add(share * shift)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape


class Standardizer(Moments):
    """Shifts and scales each feature to a mean of 0 and a deviation of 1."""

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

    @property
    def scale(self) -> Tensor:
        return ops.sqrt(self.variance + ops.square(self.mean) + _EPSILON)

    def call(self, rewards: Tensor) -> Tensor:
        return rewards / self.scale
