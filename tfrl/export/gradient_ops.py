"""The ops in TensorFlow's gradients that TFLite lacks, in ops that it has. Each takes the op, then its inputs."""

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


REPLACEMENTS: dict[str, Callable[..., Tensor]] = {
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
