"""Choices as a network takes them."""

import itertools

import numpy as np
from keras import ops

from tfrl.backend import Tensor
from tfrl.spaces import Leaf


def one_hot(choices: Tensor, leaf: Leaf) -> Tensor:
    """Returns floats, with all branches end to end, however many choices each has.

    It is written in ops that a microcontroller has, in int8 too. Those lack a gather of integers and a cast to int8.
    """
    choices, parts, start = ops.reshape(choices, (-1, leaf.size, 1)), [], 0
    for count, run in itertools.groupby(leaf.branches):
        stop = start + len(list(run))
        values = leaf.low.reshape(1, -1, 1)[:, start:stop].astype("int64") + np.arange(count)
        is_chosen = ops.equal(choices if stop - start == leaf.size else choices[:, start:stop], values.astype("int32"))
        parts.append(ops.reshape(ops.where(is_chosen, 1.0, 0.0), (-1, values.size)))
        start = stop
    return ops.concatenate(parts, -1)
