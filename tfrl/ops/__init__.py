"""Pure batched maths in `keras.ops`, to write algorithms with."""

from tfrl.ops.losses import approximate_kl, clipped_surrogate, standardize
from tfrl.ops.returns import generalized_advantages, v_trace
from tfrl.ops.values import chosen, huber, project_onto_support

__all__ = [
    "approximate_kl",
    "chosen",
    "clipped_surrogate",
    "generalized_advantages",
    "huber",
    "project_onto_support",
    "standardize",
    "v_trace",
]
