"""The description of a Gaussian policy head."""

import contextlib
import dataclasses
import itertools
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, Self

import keras
from keras import ops

from tfrl.backend import Tensor
from tfrl.core import InputError, suggest, whole_number
from tfrl.policies.gaussian_layer import GaussianLayer
from tfrl.policies.parameterizations import PARAMETERIZATIONS
from tfrl.policies.positivity import POSITIVITIES
from tfrl.policies.roots import Diagonal, Triangular, with_positive_diagonal
from tfrl.policies.squashed import Squashed

# The two strengths are in rising order, and line up.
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

    def layer(self, action_dim: int) -> GaussianLayer:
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


def as_gaussian(value: Any, name: str) -> Gaussian:
    """Checks a setting. The command line gives a dict of fields."""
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
    """With S = Q R, Sᵀ S = Rᵀ R. Unlike a Cholesky factorisation of Sᵀ S, that does not square the ratios of scales."""
    return with_positive_diagonal(ops.swapaxes(ops.qr(sqrt)[1], -1, -2))
