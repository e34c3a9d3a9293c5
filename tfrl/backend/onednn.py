"""Keeping TensorFlow's convolutions out of oneDNN's reference kernel, which is up to a hundred times slower.

For a batch of exactly one image, TensorFlow 2.22 asks for a layout of the weights that only that kernel accepts.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.backend.common import Tensor, Variables


def without_lone_rows(function: Callable[..., list[Tensor]], state: Variables) -> Callable[..., list[Tensor]]:
    """Wraps a function from rows to rows so that, if it convolves, it computes a batch of one row as a batch of two."""
    if all(len(variable.shape) < 3 for variable in state):
        return function

    def padded(*inputs: Tensor, **options: Any) -> list[Tensor]:
        if inputs[0].shape[0] not in (1, None):
            return function(*inputs, **options)
        rows = inputs[0].shape[0] or tf.shape(inputs[0])[0]
        spare = 1 if inputs[0].shape[0] else tf.cast(rows == 1, tf.int32)
        return [each[:rows] for each in function(*(tf.concat([each, each[:spare]], 0) for each in inputs), **options)]

    return padded
