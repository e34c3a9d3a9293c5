"""Replacements for TensorFlow's ops while a graph is traced. Each takes the op, and then its inputs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.backend import Tensor

_SELU_SCALE, _SELU_FLOOR = 1.0507009873554805, 1.7580993408473768
_MASKS = "begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"


def _strided_slice_gradient(op: Any, shape: Tensor, *slicing: Tensor) -> Tensor:
    """Puts each element back where the slice took it from. The converter works out those places beforehand."""
    *bounds, gradient = slicing
    size = tf.reduce_prod(shape)
    places = tf.strided_slice(
        tf.reshape(tf.range(size), shape), *bounds, **{name: op.get_attr(name) for name in _MASKS}
    )
    return tf.reshape(tf.scatter_nd(tf.reshape(places, [-1, 1]), tf.reshape(gradient, [-1]), [size]), shape)


GRADIENTS: dict[str, Callable[..., Tensor]] = {
    "ReluGrad": lambda _, gradient, x: gradient * tf.cast(x > 0, x.dtype),
    "Relu6Grad": lambda _, gradient, x: gradient * tf.cast((x > 0) & (x < 6), x.dtype),
    "LeakyReluGrad": lambda op, gradient, x: tf.where(x > 0, gradient, op.get_attr("alpha") * gradient),
    "EluGrad": lambda _, gradient, y: gradient * (tf.minimum(y, 0) + 1),
    "SeluGrad": lambda _, gradient, y: gradient * tf.where(y < 0, y + _SELU_FLOOR, _SELU_SCALE),
    "SoftplusGrad": lambda _, gradient, x: gradient * tf.sigmoid(x),
    "SoftsignGrad": lambda _, gradient, x: gradient / tf.square(1 + tf.abs(x)),
    "StridedSliceGrad": _strided_slice_gradient,
    # The converter's own form, log(1 + exp(x)), overflows.
    "Softplus": lambda _, x: tf.nn.relu(x) + tf.math.log(1 + tf.exp(-tf.abs(x))),
}
"""The ops in TensorFlow's gradients that TFLite lacks, written in ops that it has."""


def _pooled(pool: Callable[[Tensor, int], Tensor], op: Any, x: Tensor, axes: Tensor) -> Tensor:
    """Leaves the op as it is unless it reduces neighbouring axes of floats, and their sizes are known."""
    sizes, known = x.shape.as_list() if x.shape.rank else [], tf.get_static_value(axes)
    reduced = sorted(axis % len(sizes) for axis in known.ravel().tolist()) if sizes and known is not None else []
    are_neighbours = reduced and reduced[0] > 0 and reduced[-1] - reduced[0] < len(reduced)
    if not are_neighbours or None in sizes[1:] or x.dtype != tf.float32:
        return op.outputs[0]
    start, stop = reduced[0], reduced[-1] + 1
    before, count, after = map(math.prod, (sizes[1:start], sizes[start:stop], sizes[stop:]))
    pooled = pool(tf.reshape(x, (-1, before, count, after)), count) if count > 1 else x
    return tf.reshape(pooled, (-1, *op.outputs[0].shape[1:]))


def _mean(x: Tensor, count: int) -> Tensor:
    return tf.nn.avg_pool2d(x, (1, count), 1, "VALID")


def _max(x: Tensor, count: int) -> Tensor:
    return tf.nn.max_pool2d(x, (1, count), 1, "VALID")


_POOLS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "Mean": _mean,
    "Sum": lambda x, count: _mean(x, count) * count,
    "Max": _max,
    "Min": lambda x, count: -_max(-x, count),
}
REDUCTIONS = {name: functools.partial(_pooled, pool) for name, pool in _POOLS.items()}
"""Reductions as pooling, for the signatures that sample.

LiteRT for Microcontrollers crashes as it loads a model with a reduction in a subgraph that the first never calls.
"""
