"""A `tfrl.Gaussian` as a Keras layer."""

import math
from typing import Any, Protocol, Self

import keras
import numpy as np
from keras import ops

from tfrl.backend import Tensor
from tfrl.core import whole_number
from tfrl.policies import noise as noises
from tfrl.policies.parameterizations import PARAMETERIZATIONS
from tfrl.policies.positivity import POSITIVITIES
from tfrl.policies.roots import Diagonal, Root
from tfrl.policies.squashed import Squashed, log_slope

_SDE_CONSTANT = 0.1
"""One more feature, so that there is noise where all others are 0."""


class GaussianOptions(Protocol):
    """The fields of a `tfrl.Gaussian`."""

    @property
    def covariance(self) -> str: ...
    @property
    def contextual(self) -> str: ...
    @property
    def parameterization(self) -> str | None: ...
    @property
    def positivity(self) -> str | None: ...
    @property
    def squash(self) -> bool: ...
    @property
    def std_init(self) -> float: ...
    @property
    def min_std(self) -> float: ...
    @property
    def sde_steps(self) -> int | None: ...


def output_layer(width: int) -> keras.Layer:
    """Small weights make the first policy nearly the same everywhere, with means near 0 and even odds."""
    return keras.layers.Dense(width, kernel_initializer=keras.initializers.Orthogonal(0.01), dtype="float32")


@keras.saving.register_keras_serializable("tfrl")
class GaussianLayer(keras.layers.Layer):
    """From features to `(mean, scale)`. The scale is L: a matrix for a full covariance, and otherwise deviations.

    L comes from raw numbers that start at 0: the network's, as many as `contextual` takes, and free ones for the rest.
    """

    def __init__(self, gaussian: GaussianOptions, action_dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.gaussian = gaussian
        self.action_dim = size = whole_number("action_dim", action_dim)
        # One dimension has no correlations.
        self._covariance, self._contextual = (
            "diagonal" if (strength, size) == ("full", 1) else strength
            for strength in (gaussian.covariance, gaussian.contextual)
        )
        widths = {"none": 0, "fixed": 0, "scalar": 1, "diagonal": size, "full": size * (size + 1) // 2}
        free = 0 if self._contextual == self._covariance else widths[self._covariance]
        if (self._contextual, self._covariance) == ("diagonal", "full"):
            # A correlation matrix has no use for the rows' lengths. Givens needs its eigenvalues' ratios, though.
            free -= 1 if gaussian.parameterization == "givens" else size
        self.mean = output_layer(size)
        self.context = (
            keras.layers.Dense(widths[self._contextual], kernel_initializer="zeros", dtype="float32")
            if widths[self._contextual]
            else None
        )
        self.free = self.add_weight(shape=(1, free), initializer="zeros", name="free") if free else None

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        for dense in filter(None, [self.mean, self.context]):
            dense.build(input_shape)
        self.noise_size = self.action_dim
        if self.gaussian.sde_steps:
            self.log_gains = self.add_weight(shape=(1, input_shape[-1]), initializer="zeros", name="log_gains")
            self.noise_size *= self.log_gains.shape[-1] + 1

    def call(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, scale = self.mean(features), self._marginal_root(features).dense()
        if self.gaussian.covariance != "full":
            return mean, scale + ops.zeros_like(mean)
        return mean, ops.reshape(scale, (-1, self.action_dim, self.action_dim)) + ops.zeros_like(mean)[..., None]

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[tuple[int | None, ...], ...]:
        shape = input_shape[0], self.action_dim
        return shape, (*shape, self.action_dim) if self.gaussian.covariance == "full" else shape

    def distribution(self, features: Tensor) -> Any:
        """Returns what `gaussian.distribution(*layer(features))` does, more cheaply."""
        normal = self._marginal_root(features).normal(self.mean(features))
        return Squashed(normal) if self.gaussian.squash else normal

    def sample(self, features: Tensor, normal_noise: Tensor | None) -> Tensor:
        """Returns mean + L z, or without noise the mean, through tanh if the Gaussian squashes."""
        sample = self.mean(features)
        if normal_noise is not None:
            sample = sample + self._root(features).times(self._one_a_dimension(features, normal_noise))
        return ops.tanh(sample) if self.gaussian.squash else sample

    def log_density_at(self, features: Tensor, normal_noise: Tensor) -> Tensor:
        """Returns that of what `sample` gives for this noise. Knowing the noise spares it from solving for that."""
        noise, root = self._one_a_dimension(features, normal_noise), self._marginal_root(features)
        if self.gaussian.sde_steps:
            noise = noise * ops.rsqrt(ops.sum(ops.square(self._noise_inputs(features)), axis=-1, keepdims=True))
        density = noises.normal_log_density(noise) - root.log_determinant()
        if not self.gaussian.squash:
            return density
        size = ops.abs(self.mean(features) + root.times(noise))  # TFLite's own softplus overflows.
        return density - 2 * ops.sum(math.log(2) - size - ops.log1p(ops.exp(-2 * size)), axis=-1)

    def _one_a_dimension(self, features: Tensor, normal_noise: Tensor) -> Tensor:
        if not self.gaussian.sde_steps:
            return normal_noise
        inputs = self._noise_inputs(features)
        matrices = ops.reshape(normal_noise, (-1, inputs.shape[-1], self.action_dim))
        return ops.sum(ops.expand_dims(inputs, -1) * matrices, axis=1)

    def sample_with_log_prob(self, features: Tensor, normal_noise: Tensor) -> tuple[Tensor, Tensor]:
        """Returns a sample of `distribution` from one number a dimension. Its density is exact where tanh saturates."""
        mean, root = self.mean(features), self._marginal_root(features)
        raw = mean + root.times(normal_noise)
        log_prob = root.normal(mean).log_prob(raw)
        return (ops.tanh(raw), log_prob - ops.sum(log_slope(raw), axis=-1)) if self.gaussian.squash else (raw, log_prob)

    def _noise_inputs(self, features: Tensor) -> Tensor:
        """What gSDE's noise is linear in. The torso is not trained to make noise."""
        gains = ops.exp(self.log_gains) * features.shape[-1] ** -0.5
        return ops.pad(ops.stop_gradient(features) * gains, [(0, 0), (0, 1)], constant_values=_SDE_CONSTANT)

    def _marginal_root(self, features: Tensor) -> Root:
        """That of one step's action, over all draws of the noise."""
        root = self._root(features)
        if not self.gaussian.sde_steps:
            return root
        return root.scaled(ops.sqrt(ops.sum(ops.square(self._noise_inputs(features)), axis=-1, keepdims=True)))

    def _root(self, features: Tensor) -> Root:
        std_init, min_std = self.gaussian.std_init, self.gaussian.min_std
        if self._covariance == "fixed":
            return Diagonal(np.full((1, self.action_dim), std_init, "float32"))
        context = None if self.context is None else self.context(features)
        if self.free is None:
            return self._root_from(context)
        free = ops.convert_to_tensor(self.free)
        if self._contextual == "none":
            return self._root_from(free)
        if self._contextual == "scalar":
            # The factor is floored where it would bring the smallest learned scale down to min_std.
            smallest = ops.min(ops.abs(self._scales(free[:, : self.action_dim], std_init, min_std)))
            return self._root_from(free).scaled(ops.abs(self._scales(context, 1.0, min_std / smallest)))
        unused = self.action_dim * (self.action_dim + 1) // 2 - free.shape[-1]
        learned = self._root_from(ops.pad(free, [(0, 0), (unused, 0)]))
        lengths = ops.sqrt(ops.sum(ops.square(learned.dense()), axis=-1))
        return learned.scaled(ops.abs(self._scales(context, std_init, min_std)) / lengths)

    def _root_from(self, raw: Tensor) -> Root:
        """The first `action_dim` raw numbers, or the only one, become scales. Any others shape the correlations."""
        scales = self._scales(raw[:, : self.action_dim], self.gaussian.std_init, self.gaussian.min_std)
        if self._covariance == "full":
            return PARAMETERIZATIONS[str(self.gaussian.parameterization)](scales, raw[:, self.action_dim :])
        return Diagonal(scales * np.ones(self.action_dim, "float32") if self._covariance == "scalar" else scales)

    def _scales(self, raw: Tensor, start: float, floor: Tensor) -> Tensor:
        return POSITIVITIES[str(self.gaussian.positivity)].scales(raw, start, floor)

    def get_config(self) -> dict[str, Any]:
        gaussian = keras.saving.serialize_keras_object(self.gaussian)
        return {**super().get_config(), "gaussian": gaussian, "action_dim": self.action_dim}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))
