"""The distributions that TensorFlow Probability lacks, and the noise that exported policies sample with.

A policy's noise is uniform in [0, 1]. The functions that transform it are finite at both ends, and use only ops that
TFLite has built in.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from keras import ops

from tfrl.backend import Logs, Tensor, tfd, tfp
from tfrl.core import Nest, Space

_TINY = 2.0**-24
_EDGE = 1 - 1e-6
_TANH = tfp.bijectors.Tanh()


def gumbel(uniform: Tensor) -> Tensor:
    """Returns standard Gumbel noise. The largest of logits plus this noise is a categorical sample."""
    return -ops.log(ops.maximum(-ops.log(ops.maximum(uniform, _TINY)), _TINY))


def normal_quantiles(uniform: Tensor) -> Tensor:
    """Returns standard normal quantiles to within 4.5e-4 (Abramowitz and Stegun, formula 26.2.23)."""
    tail = ops.maximum(ops.minimum(uniform, 1 - uniform), _TINY)
    t = ops.sqrt(-2 * ops.log(tail))
    size = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    return ops.where(uniform < 0.5, -size, size)


def normal_log_density(vectors: Tensor) -> Tensor:
    return -ops.sum(ops.square(vectors) + math.log(2 * math.pi), axis=-1) / 2


def _stratified_normal(count: int) -> np.ndarray:
    """Returns the mean of each of `count` equally likely slices of the standard normal."""
    normal = NormalDist()
    densities = [0.0, *(normal.pdf(normal.inv_cdf(cut / count)) for cut in range(1, count)), 0.0]
    return np.array([count * (left - right) for left, right in itertools.pairwise(densities)], "float32")


_SAMPLES = _stratified_normal(32)


class Squashed(tfd.TransformedDistribution):
    """The tanh of a multivariate normal, which is its `distribution`. Its KL divergence is that of the normals."""

    def __init__(self, distribution: Any) -> None:
        super().__init__(distribution, _TANH, parameters={"distribution": distribution}, name="Squashed")

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: int | None = None) -> dict[str, Any]:
        return {"distribution": tfp.util.BatchedComponentProperties()}

    def _log_prob(self, value: Tensor) -> Tensor:
        """Returns a log-density that is finite at ±1, to which float32 rounds the tanh of any large sample."""
        raw = ops.arctanh(ops.clip(value, -_EDGE, _EDGE))
        return self.distribution.log_prob(raw) - ops.sum(log_slope(raw), axis=-1)

    def _entropy(self) -> Tensor:
        """Returns the normal's entropy plus the mean log slope of tanh.

        That mean needs only each dimension's marginal. A fixed stratified sample estimates it, without a seed.
        """
        mean, deviation = self.distribution.mean(), self.distribution.stddev()
        raw = mean[..., None] + deviation[..., None] * _SAMPLES
        return self.distribution.entropy() + ops.sum(ops.mean(log_slope(raw), axis=-1), axis=-1)

    def _mode(self) -> Tensor:
        """Returns the greedy action, the tanh of the normal's mode. A wide normal's true modes are at the bounds."""
        return ops.tanh(self.distribution.mean())


def log_slope(raw: Tensor) -> Tensor:
    """Returns log(1 − tanh² x), without its cancellation."""
    return 2 * (math.log(2) - raw - ops.softplus(-2 * raw))


class Product(tfd.Distribution):
    """Independent parts with the same batch shape, whose log-probabilities, entropies and divergences add.

    TFP's joint distributions have no mode, and draw samples just to learn their own structure.

    Attributes:
        parts: The distribution of each leaf, nested like the space.
    """

    def __init__(self, leaves: Sequence[Any], space: Space) -> None:
        self.leaves, self.space = tuple(leaves), space
        super().__init__(
            dtype=self._each(lambda leaf: leaf.dtype),
            reparameterization_type=self._each(lambda leaf: leaf.reparameterization_type),
            validate_args=False,
            allow_nan_stats=True,
            parameters={"leaves": leaves, "space": space},
            name="Product",
        )

    @property
    def parts(self) -> Nest:
        return self.space.unflatten(self.leaves)

    @property
    def batch_shape(self) -> Any:
        return self.leaves[0].batch_shape

    @property
    def event_shape(self) -> Nest:
        return self._each(lambda leaf: leaf.event_shape)

    def batch_shape_tensor(self, name: str = "batch_shape_tensor") -> Tensor:
        return self.leaves[0].batch_shape_tensor()

    def event_shape_tensor(self, name: str = "event_shape_tensor") -> Nest:
        return self._each(lambda leaf: leaf.event_shape_tensor())

    def sample(self, sample_shape: Any = (), seed: Any = None, name: str = "sample") -> Nest:
        seeds = iter(tfp.random.split_seed(seed, len(self.leaves)))
        return self._each(lambda leaf: leaf.sample(sample_shape, seed=next(seeds)))

    def log_prob(self, value: Nest, name: str = "log_prob") -> Tensor:
        return sum(leaf.log_prob(part) for leaf, part in zip(self.leaves, self.space.flatten(value), strict=True))

    def prob(self, value: Nest, name: str = "prob") -> Tensor:
        return ops.exp(self.log_prob(value))

    def _entropy(self) -> Tensor:
        return sum(leaf.entropy() for leaf in self.leaves)

    def _mode(self) -> Nest:
        return self._each(lambda leaf: leaf.mode())

    def _each(self, function: Callable[[Any], Any]) -> Nest:
        return self.space.unflatten(map(function, self.leaves))


@tfd.RegisterKL(Product, Product)
def _product_kl(first: Product, second: Product, name: str | None = None) -> Tensor:
    return sum(tfd.kl_divergence(*pair) for pair in zip(first.leaves, second.leaves, strict=True))


def cloning_log_prob(distribution: Any, samples: Nest) -> Tensor:
    """Returns the log-probability of actions that are to be imitated.

    For a squashed Gaussian it is the density of the error after the squash, under the normal. Before the squash a bound
    is infinitely far away, so actions near one would outweigh all the others.
    """
    if isinstance(distribution, Product):
        return sum(map(cloning_log_prob, distribution.leaves, distribution.space.flatten(samples)))
    if isinstance(distribution, Squashed):
        normal = distribution.distribution
        return normal.log_prob(normal.mean() + samples - distribution.mode())
    return distribution.log_prob(samples)


def agreement(space: Space, greedy: Nest, samples: Nest) -> Logs:
    """Returns for each row whether all choices are the same, and the Boxes' mean error where the bounds are ±1."""
    same, errors = [], []
    for leaf, ours, theirs in zip(space.leaves, space.flatten(greedy), space.flatten(samples), strict=True):
        ours, theirs = (ops.reshape(ops.cast(each, "float32"), (-1, leaf.size)) for each in (ours, theirs))
        if leaf.kind == "Box":
            limits = np.where(leaf.bounded.ravel(), 1, np.inf).astype("float32")
            errors.append(ops.abs(ops.clip(ours, -limits, limits) - theirs))
        else:
            same.append(ops.equal(ours, theirs))
    logs = {"accuracy": ops.all(ops.concatenate(same, -1), axis=-1)} if same else {}
    return logs | ({"action_error": ops.concatenate(errors, -1)} if errors else {})
