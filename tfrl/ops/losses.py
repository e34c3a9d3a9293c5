"""Losses, and the scaling of what goes into and comes out of them."""

import math
from collections.abc import Sequence

from keras import ops

from tfrl.backend import Tensor

_SMALL = 2**14


def clipped_surrogate(ratios: Tensor, advantages: Tensor, clip_range: Tensor) -> Tensor:
    """PPO's policy loss (Schulman et al. 2017, equation 7): −mean(min(r A, clip(r, 1 − ε, 1 + ε) A))."""
    clipped = ops.clip(ratios, 1 - clip_range, 1 + clip_range)
    return -ops.mean(ops.minimum(ratios * advantages, clipped * advantages))


def approximate_kl(log_ratios: Tensor) -> Tensor:
    """KL(old ‖ new) from log r = log(new / old) at samples of the old: mean(r − 1 − log r), which is never negative."""
    return ops.mean(ops.exp(log_ratios) - 1 - log_ratios)


def standardize(values: Tensor) -> Tensor:
    """Shifts and scales to a mean of 0 and a deviation of 1."""
    return (values - ops.mean(values)) / (ops.std(values) + 1e-8)


def clip_by_global_norm(gradients: Sequence[Tensor], max_norm: float, *, scale: Tensor = 1.0) -> list[Tensor]:
    """Shrinks all gradients by one factor, so that their joint norm is at most `max_norm` × `scale`."""
    # Small ones are summed as one vector: for them a copy costs less than a kernel each.
    small = [ops.reshape(each, (-1,)) for each in gradients if math.prod(each.shape) <= _SMALL]
    parts = [each for each in gradients if math.prod(each.shape) > _SMALL] + ([ops.concatenate(small)] if small else [])
    # A loss scale grows until the gradients overflow, which their squares would do far sooner.
    norm = ops.sqrt(sum(ops.sum(ops.square(part / scale)) for part in parts))
    factor = max_norm / ops.maximum(norm, max_norm)
    return [gradient * factor for gradient in gradients]
