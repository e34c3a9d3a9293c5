"""Pure batched maths, in `keras.ops`."""

from tfrl.ops.encoding import one_hot
from tfrl.ops.losses import approximate_kl, clip_by_global_norm, clipped_surrogate, standardize
from tfrl.ops.returns import generalized_advantages, running_returns, v_trace
from tfrl.ops.values import chosen, huber, project_onto_support

__all__ = [
    "approximate_kl",
    "chosen",
    "clip_by_global_norm",
    "clipped_surrogate",
    "generalized_advantages",
    "huber",
    "one_hot",
    "project_onto_support",
    "running_returns",
    "standardize",
    "v_trace",
]
