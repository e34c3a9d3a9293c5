"""Pure batched maths, in `keras.ops`."""

from tfrl.ops.losses import approximate_kl, clip_by_global_norm, clipped_surrogate, standardize
from tfrl.ops.returns import generalized_advantages, running_returns

__all__ = [
    "approximate_kl",
    "clip_by_global_norm",
    "clipped_surrogate",
    "generalized_advantages",
    "running_returns",
    "standardize",
]
