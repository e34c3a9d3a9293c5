"""Layers that bring observations, rewards and values to a size near 1."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl.backend import Tensor
from tfrl.core import InputError, migrations
from tfrl.core.leaf import LARGEST_VALUE
from tfrl.core.outliers import CLIP

_HALF_LIFE = 2000
"""The gradient steps after which a size of reward that has not come again counts half."""
_LOWEST, _HIGHEST, _HEADROOM = 0.25, 1.01, 1.5
"""A reward unit moves when the size leaves the first two shares of it, and becomes the third times that size."""
_SMALLEST_SPREAD = 1e-6
_RETURN_DEVIATION = 3.0
"""The deviation of a log's returns, in the units that an offline agent learns."""


class Moments(keras.layers.Layer):
    """The mean and variance of every row that `update` has seen."""

    def __init__(self, shape: tuple[int, ...], name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.mean = self.add_weight(shape=shape, initializer="zeros", trainable=False, name="mean")
        self.variance = self.add_weight(shape=shape, initializer="ones", trainable=False, name="variance")
        self.count = self.add_weight(shape=(), initializer="zeros", trainable=False, name="count")

    def update(self, count: Tensor, mean: Tensor, variance: Tensor) -> None:
        """Pools the moments of some more rows with those so far (Chan et al. 1979)."""
        count = ops.where(self.count.value == migrations.UNUSED, 0.0, count)
        share = ops.where(self.count.value == 0, 1.0, count / (self.count + count))
        self.count.assign_add(count)
        shift = mean - self.mean
        self.variance.assign((1 - share) * (self.variance + share * ops.square(shift)) + share * variance)
        self.mean.assign_add(share * shift)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store["epsilon"] = np.float32(0)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(migrations.moments(store))


class Standardizer(Moments):
    """Brings each feature to a mean of 0 and a deviation of 1. The features are flat, but come from `shape`.

    No epsilon is added to the variance, since any would be large in some units. A feature that has never varied is
    only shifted.

    Args:
        fallback: What it divides by after loading a file that has no statistics. None refuses such a file.
    """

    def __init__(self, shape: tuple[int, ...], *, fallback: float | None = None) -> None:
        super().__init__((math.prod(shape),), "normalizer")
        self._shape, self._fallback = shape, fallback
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

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(migrations.normalizer(store, self.mean.shape[0], self._fallback))

    def affine_map(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Returns the scale and the offset that `call` applies, and the limit at which it then clips."""
        variance = self.variance.numpy().astype("float64")
        scale = 1 / np.sqrt(np.where(variance > 0, variance, 1))
        return scale, -self.mean.numpy() * scale, math.inf if self.count.numpy() == migrations.UNUSED else CLIP

    def call(self, values: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """Takes all the features, or those from `start` to `stop`."""
        limit = ops.where(self.count.value == migrations.UNUSED, LARGEST_VALUE, CLIP)
        mean, variance = self.mean.value, self.variance.value
        if values.shape[-1] != mean.shape[0]:
            mean, variance = mean[start:stop], variance[start:stop]
        standardized = (values - mean) * ops.rsqrt(_positive(variance))
        return ops.maximum(ops.minimum(standardized, limit), -limit)


class RewardScaler(Moments):
    """Divides an on-policy agent's rewards by the root mean square of the returns, so that its values are near 1.

    Unlike the deviation, that is not zero when all returns are alike. So rewards need no clipping, and values
    convert back to the env's units exactly.
    """

    def __init__(self) -> None:
        super().__init__((), "reward_scaler")
        self.build(())

    def observe(self, returns: Tensor, trust: Tensor = 1.0) -> None:
        """Adds returns to the statistics. A `trust` of 0 first forgets the earlier ones."""
        self.count.assign(self.count * trust)
        self.update(float(math.prod(returns.shape)), ops.mean(returns), ops.var(returns))

    @property
    def scale(self) -> Tensor:
        return ops.sqrt(_positive(self.variance + ops.square(self.mean)))

    def call(self, rewards: Tensor) -> Tensor:
        return rewards / self.scale


class RewardUnit(keras.layers.Layer):
    """The unit in which an agent with a replay buffer learns rewards and values.

    It follows the size of the rewards in a few large steps, so that values keep their meaning in between.

    Attributes:
        unit: The unit in the env's own terms, or 0 until the first reward.
        size: The largest size that has been measured lately, or 0 while a given policy's unit awaits a reward.
    """

    def __init__(self) -> None:
        super().__init__(name="reward_unit", dtype="float32")
        self.unit = self.add_weight(shape=(), initializer="zeros", trainable=False, name="unit")
        self.size = self.add_weight(shape=(), initializer="zeros", trainable=False, name="size")
        self.built = True

    @property
    def value(self) -> Tensor:
        """The unit, or 1 before the first reward."""
        return _positive(self.unit.value)

    def follow(self, size: Tensor, steps: Tensor, trust: Tensor) -> Tensor:
        """Takes a size before so many gradient steps, and returns the factor that brings values into the new unit.

        A `trust` of 0 starts afresh. The first unit leaves the values as they are, which have meant nothing so far.
        """
        unit, held = self.unit * trust, self.size * trust
        decayed = held * ops.power(0.5, ops.cast(steps, "float32") / _HALF_LIFE)
        held = ops.where(size > 0, ops.maximum(size, decayed), held)
        has_left = ops.logical_or(ops.logical_and(held > 0, held < _LOWEST * unit), held > _HIGHEST * unit)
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
        super().load_own_variables(migrations.reward_unit(store))


def mean_of_nonzero(sizes: Tensor) -> Tensor:
    return ops.sum(sizes) / ops.maximum(ops.sum(ops.cast(sizes > 0, "float32")), 1.0)


def typical_size(sizes: Tensor) -> Tensor:
    """Returns the root mean square of those that are not 0, so that a sparse reward has the size of a dense one."""
    largest = ops.max(sizes)
    shares = sizes / _positive(largest)  # Their own squares might leave float32's range.
    return largest * ops.sqrt(mean_of_nonzero(ops.square(shares)))


class ValueUnits(keras.layers.Layer):
    """The units in which an offline agent learns: a value is `offset` + `scale` × a network's output.

    The first log sets both, so that rewards of any size and sign are learned alike. A later log does not move them.
    """

    def __init__(self) -> None:
        super().__init__(name="value_units", dtype="float32")
        self.offset = self.add_weight(shape=(), initializer="zeros", trainable=False, name="offset")
        self.scale = self.add_weight(shape=(), initializer="zeros", trainable=False, name="scale")
        self.built = True

    def adapt(self, returns: np.ndarray) -> None:
        if not self.scale.numpy():
            self.offset.assign(returns.mean())
            self.scale.assign(max(returns.std(), 1e-4 * abs(returns.mean())) / _RETURN_DEVIATION or 1.0)

    def learned_rewards(self, rewards: Tensor, discounts: Tensor) -> Tensor:
        """Returns the rewards whose values are the shifted and scaled ones, also where an episode terminates."""
        return (rewards - self.offset * (1 - discounts)) / self.scale

    def call(self, outputs: Tensor) -> Tensor:
        return ops.add(self.offset, self.scale * outputs)


class RunningSpread(keras.layers.Layer):
    """The root mean square of the latest differences, by which terms of a loss in different units are weighed."""

    def __init__(self) -> None:
        super().__init__(name="spread", dtype="float32")
        self.square = self.add_weight(shape=(), initializer="zeros", trainable=False, name="square")
        self.built = True

    @property
    def value(self) -> Tensor:
        return ops.maximum(ops.sqrt(self.square.value), _SMALLEST_SPREAD)

    def follow(self, differences: Tensor, rate: Tensor) -> None:
        """Moves the share `rate` of the way to the size of these differences, and the first time all the way."""
        rate = ops.where(self.square.value > 0, rate, 1.0)
        self.square.assign_add(rate * (ops.mean(ops.square(differences)) - self.square))


def _positive(sizes: Tensor) -> Tensor:
    """Replaces zeros by ones, which leave what they divide as it is."""
    return ops.where(sizes > 0, sizes, 1.0)
