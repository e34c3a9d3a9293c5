"""Other noise from uniform numbers in [0, 1], finite at both ends and with ops that TFLite has built in."""

import math

from keras import ops

from tfrl.backend import Tensor

_TINY = 2.0**-24


def gumbel(uniform: Tensor) -> Tensor:
    """Standard Gumbel noise. The largest of logits plus this noise is a categorical sample."""
    return -ops.log(ops.maximum(-ops.log(ops.maximum(uniform, _TINY)), _TINY))


def normal(uniform: Tensor) -> Tensor:
    """Standard normal quantiles to within 4.5e-4 (Abramowitz and Stegun, formula 26.2.23)."""
    tail = ops.maximum(ops.minimum(uniform, 1 - uniform), _TINY)
    t = ops.sqrt(-2 * ops.log(tail))
    size = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    return ops.where(uniform < 0.5, -size, size)


def normal_log_density(vectors: Tensor) -> Tensor:
    return -ops.sum(ops.square(vectors) + math.log(2 * math.pi), axis=-1) / 2
