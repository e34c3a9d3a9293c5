"""A Gaussian through tanh."""

import itertools
import math
from statistics import NormalDist
from typing import Any

import numpy as np
from keras import ops

from tfrl.backend import Tensor, tfd, tfp

_EDGE = 1 - 1e-6
_TANH = tfp.bijectors.Tanh()


def _stratified_normal(count: int) -> np.ndarray:
    """The mean of each of `count` equally likely slices of the standard normal."""
    normal = NormalDist()
    densities = [0.0, *(normal.pdf(normal.inv_cdf(cut / count)) for cut in range(1, count)), 0.0]
    return np.array([count * (left - right) for left, right in itertools.pairwise(densities)], "float32")


_SAMPLES = _stratified_normal(32)


class Squashed(tfd.TransformedDistribution):
    """tanh of a multivariate normal, which is its `distribution`. Its KL is that of the normals."""

    def __init__(self, distribution: Any) -> None:
        super().__init__(distribution, _TANH, parameters={"distribution": distribution}, name="Squashed")

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: int | None = None) -> dict[str, Any]:
        return {"distribution": tfp.util.BatchedComponentProperties()}

    def _log_prob(self, value: Tensor) -> Tensor:
        """Finite at ±1, which float32 reaches long before the normal does infinity."""
        raw = ops.arctanh(ops.clip(value, -_EDGE, _EDGE))
        return self.distribution.log_prob(raw) - ops.sum(log_slope(raw), axis=-1)

    def _entropy(self) -> Tensor:
        """The normal's entropy plus the mean log slope of tanh.

        That mean needs only each dimension's marginal. A fixed stratified sample estimates it, without a seed.
        """
        mean, deviation = self.distribution.mean(), self.distribution.stddev()
        raw = mean[..., None] + deviation[..., None] * _SAMPLES
        return self.distribution.entropy() + ops.sum(ops.mean(log_slope(raw), axis=-1), axis=-1)

    def _mode(self) -> Tensor:
        """The greedy action: tanh of the normal's mode. A wide normal's true modes are at the bounds."""
        return ops.tanh(self.distribution.mean())


def log_slope(raw: Tensor) -> Tensor:
    """log(1 − tanh² x), without its cancellation."""
    return 2 * (math.log(2) - raw - ops.softplus(-2 * raw))
