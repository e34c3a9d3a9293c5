"""The Gaussian head of a policy: its description, and the Keras layer that computes it."""

import contextlib
import dataclasses
import itertools
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from tfrl.backend import Tensor
from tfrl.core import InputError, internal, suggest, whole_number
from tfrl.networks.layers import output_layer
from tfrl.policies.covariance import PARAMETERIZATIONS, POSITIVITIES, Diagonal, Root, Triangular, with_positive_diagonal
from tfrl.policies.distributions import Squashed, log_slope, normal_log_density

_SDE_CONSTANT = 0.1
"""A constant feature for state-dependent exploration, so that there is noise where all the others are 0."""
# The choices of covariance and contextual are in rising order, and line up.
_CHOICES: dict[str, tuple[Any, ...]] = {
    "covariance": ("fixed", "scalar", "diagonal", "full"),
    "contextual": ("none", "scalar", "diagonal", "full"),
    "parameterization": (None, *PARAMETERIZATIONS),
    "positivity": (None, *POSITIVITIES),
    "squash": (False, True),
}


@keras.saving.register_keras_serializable("tfrl")
@dataclasses.dataclass(frozen=True)
class Gaussian:
    """A head that gives a mean and a square root L of the covariance L Lᵀ. It starts at `std_init² I`.

    Args:
        covariance: How much is learned: "fixed", "scalar", "diagonal" or "full".
        contextual: How much of that the network computes from the observation: "none", "scalar", "diagonal" or "full".
            The rest is free parameters.
        parameterization: For a full covariance: "cholesky", the default, "spherical" or "givens".
        positivity: For a learned covariance, from a raw value to a scale: "log", the default, "softplus", "abs",
            "relu" or "none".
        squash: Whether samples go through tanh.
        std_init: The first deviation, in units where finite bounds are ±1.
        min_std: The floor of every scale.
        sde_steps: Makes exploration state-dependent (gSDE, Raffin et al. 2021): z is then a random linear function of
            the features, which is drawn again after so many steps.
    """

    covariance: str = "diagonal"
    contextual: str = "none"
    parameterization: str | None = None
    positivity: str | None = None
    squash: bool = False
    std_init: float = 1.0
    min_std: float = 1e-3
    sde_steps: int | None = None

    def __post_init__(self) -> None:
        for name in _CHOICES:
            _check_choice(name, getattr(self, name))
        for name in "std_init", "min_std":
            value = getattr(self, name)
            if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
                raise InputError(f"A Gaussian's {name} is {value!r}, but must be a number above 0.")
            object.__setattr__(self, name, float(value))
        if self.sde_steps is not None:
            object.__setattr__(self, "sde_steps", whole_number("A Gaussian's sde_steps", self.sde_steps))
        if rule := self._broken_rule():
            raise InputError(rule)
        if self.covariance == "full" and self.parameterization is None:
            object.__setattr__(self, "parameterization", "cholesky")
        if self.covariance != "fixed" and self.positivity is None:
            object.__setattr__(self, "positivity", "log")

    def _broken_rule(self) -> str | None:
        subject = f"but covariance is {self.covariance!r}"
        if _CHOICES["contextual"].index(self.contextual) > _CHOICES["covariance"].index(self.covariance):
            return (
                f"contextual is {self.contextual!r}, {subject}, and the network cannot compute more than is learned. "
                "Raise covariance, or lower contextual."
            )
        if self.parameterization and self.covariance != "full":
            return (
                f"parameterization is {self.parameterization!r}, {subject}. Only a full one takes that: leave it out."
            )
        if self.positivity and self.covariance == "fixed":
            return f"positivity is {self.positivity!r}, {subject}. Only a learned one takes that: leave it out."
        if self.std_init <= self.min_std:
            return f"std_init is {self.std_init}, but must be above min_std, {self.min_std}, where nothing is learned."
        return None

    @classmethod
    def legal_setups(cls, **filters: Any) -> Iterator[Self]:
        """Yields every legal combination of the five choices: 86, and as many again with squashing.

        Args:
            **filters: For any of those fields, the value or a collection of the values to keep. `parameterization`
                and `positivity` are None in the setups that take none.
        """
        allowed = dict(_CHOICES)
        for name, given in filters.items():
            if name not in _CHOICES:
                raise InputError(f"legal_setups has no filter {name!r}. {suggest(name, _CHOICES)}")
            allowed[name] = tuple(given) if isinstance(given, list | tuple | set | frozenset) else (given,)
            for value in allowed[name]:
                _check_choice(name, value)
        setups = []
        for choices in itertools.product(*allowed.values()):
            with contextlib.suppress(InputError):
                setup = cls(*choices)
                if dataclasses.astuple(setup)[: len(choices)] == choices:  # Not where a default has filled a None.
                    setups.append(setup)
        return iter(setups)

    def layer(self, action_dim: int) -> "GaussianLayer":
        """Returns the head as a Keras layer, from a batch of features to the `(mean, scale)` of `distribution`."""
        return GaussianLayer(self, action_dim)

    def distribution(self, mean: Tensor, scale: Tensor) -> Any:
        """Returns a TFP distribution of this kind. If it squashes, the normal is that one's `distribution`.

        Args:
            mean: Of shape (..., n).
            scale: L, of shape (..., n, n), for a full covariance: lower triangular, or with "givens" any invertible
                matrix. For the others, deviations that broadcast to the mean.
        """
        mean, scale = ops.cast(mean, "float32"), ops.cast(scale, "float32")
        if self.covariance != "full":
            return self.from_sqrt(mean, scale * ops.ones_like(mean))
        if tuple(scale.shape[-2:]) != (mean.shape[-1],) * 2:
            raise InputError(f"scale has shape {tuple(scale.shape)}, but a full covariance takes L. Use from_sqrt.")
        if self.parameterization == "givens":
            scale = _triangular_root(ops.swapaxes(scale, -1, -2))
        return self._squashed(Triangular(scale).normal(mean))

    def from_sqrt(self, mean: Tensor, sqrt: Tensor) -> Any:
        """Returns a TFP distribution, squashed if this Gaussian is, from any square root of the covariance.

        Args:
            mean: Of shape (..., n).
            sqrt: With one axis more than the mean, matrices S of shape (..., k, n), k ≥ n, for the covariance Sᵀ S.
                Otherwise deviations. So a matrix that a whole batch shares needs a first axis of 1.
        """
        mean, sqrt = ops.cast(mean, "float32"), ops.cast(sqrt, "float32")
        size, shape = mean.shape[-1], tuple(sqrt.shape)
        is_matrix = len(shape) > len(mean.shape)
        if is_matrix and shape[-2] >= shape[-1] == size:
            return self._squashed(Triangular(_triangular_root(sqrt)).normal(mean))
        if not is_matrix and all(own in (1, other) for own, other in zip(shape[::-1], mean.shape[::-1], strict=False)):
            return self._squashed(Diagonal(sqrt * ops.ones_like(mean)).normal(mean))
        raise InputError(
            f"The square root has shape {shape}, but the mean {tuple(mean.shape)}. Give deviations that broadcast to "
            f"the mean, or matrices of {size} columns and at least as many rows, with one axis more than the mean."
        )

    def _squashed(self, normal: Any) -> Any:
        return Squashed(normal) if self.squash else normal

    def get_config(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


@keras.saving.register_keras_serializable("tfrl")
class GaussianLayer(keras.layers.Layer):
    """Maps features to `(mean, scale)`. The scale is L: a matrix for a full covariance, and otherwise deviations.

    L comes from raw numbers that start at 0: the network's, as many as `contextual` takes, and free ones for the rest.
    """

    def __init__(self, gaussian: Gaussian, action_dim: int, **kwargs: Any) -> None:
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
            sample = sample + self._root(features).times(self._action_noise(features, normal_noise))
        return ops.tanh(sample) if self.gaussian.squash else sample

    def log_density_at(self, features: Tensor, normal_noise: Tensor) -> Tensor:
        """Returns the log-density of what `sample` gives for this noise, with ops that TFLite has built in."""
        noise, root = self._action_noise(features, normal_noise), self._marginal_root(features)
        if self.gaussian.sde_steps:
            noise = noise * ops.rsqrt(ops.sum(ops.square(self._noise_inputs(features)), axis=-1, keepdims=True))
        density = normal_log_density(noise) - root.log_determinant()
        if not self.gaussian.squash:
            return density
        size = ops.abs(self.mean(features) + root.times(noise))  # TFLite's own softplus overflows.
        return density - 2 * ops.sum(math.log(2) - size - ops.log1p(ops.exp(-2 * size)), axis=-1)

    def _action_noise(self, features: Tensor, normal_noise: Tensor) -> Tensor:
        """Returns z. With gSDE, the noise is a matrix that maps the features to z."""
        if not self.gaussian.sde_steps:
            return normal_noise
        inputs = self._noise_inputs(features)
        matrices = ops.reshape(normal_noise, (-1, inputs.shape[-1], self.action_dim))
        return ops.sum(ops.expand_dims(inputs, -1) * matrices, axis=1)

    def propose(self, features: Tensor, normal_noise: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the sample of `distribution` for this z, and a log-density that is exact where tanh saturates."""
        mean, root = self.mean(features), self._marginal_root(features)
        raw = mean + root.times(normal_noise)
        log_prob = root.normal(mean).log_prob(raw)
        return (ops.tanh(raw), log_prob - ops.sum(log_slope(raw), axis=-1)) if self.gaussian.squash else (raw, log_prob)

    @internal
    def widen(self, least: float) -> None:
        """Raises the scales to `least`, if they are free parameters. The network's own are left as they are."""
        if self.free is not None and self.context is None:
            inverse, raw = POSITIVITIES[str(self.gaussian.positivity)].inverse, np.array(self.free.numpy())
            scales = raw[:, : self.action_dim]
            scales[:] = np.maximum(scales, inverse(least) - inverse(self.gaussian.std_init))
            self.free.assign(raw)

    def _noise_inputs(self, features: Tensor) -> Tensor:
        """Returns the scaled features in which gSDE's noise is linear. No gradient reaches the torso through them."""
        gains = ops.exp(self.log_gains) * features.shape[-1] ** -0.5
        return ops.pad(ops.stop_gradient(features) * gains, [(0, 0), (0, 1)], constant_values=_SDE_CONSTANT)

    def _marginal_root(self, features: Tensor) -> Root:
        """Returns the root of the covariance of one step's action, over all draws of gSDE's noise."""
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
        """Makes a root whose scales are the first `action_dim` raw numbers. Any others shape the correlations."""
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


def as_gaussian(value: Any, name: str) -> Gaussian:
    """Checks a setting that is a `Gaussian`, or a dict of its fields as the command line gives."""
    if isinstance(value, Mapping):
        fields = [field.name for field in dataclasses.fields(Gaussian)]
        for key in value.keys() - fields:
            raise InputError(f"{name} has no field {key!r}. {suggest(key, fields)}")
        value = Gaussian(**value)
    if not isinstance(value, Gaussian):
        raise InputError(f"{name} is {value!r}, but must be a tfrl.Gaussian, or as in --set {name}.covariance=full.")
    return value


def _check_choice(name: str, value: Any) -> None:
    if value not in _CHOICES[name]:
        choices = ", ".join(repr(choice) for choice in _CHOICES[name] if choice is not None)
        raise InputError(f"A Gaussian's {name} is {value!r}, but must be one of {choices}.")


def _triangular_root(sqrt: Tensor) -> Tensor:
    """Returns L for the covariance Sᵀ S, from S = Q R. A Cholesky factorisation would square the ratios of scales."""
    return with_positive_diagonal(ops.swapaxes(ops.qr(sqrt)[1], -1, -2))
