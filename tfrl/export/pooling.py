"""Reductions as pooling, for the signatures that sample. Each takes the op, then its inputs.

LiteRT for Microcontrollers crashes as it loads a model with a reduction in a subgraph that the first never calls.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.backend import Tensor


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
REPLACEMENTS = {name: functools.partial(_pooled, pool) for name, pool in _POOLS.items()}
