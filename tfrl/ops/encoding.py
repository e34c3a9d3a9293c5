"""Choices as a network takes them."""

import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor
from tfrl.spaces import Leaf


def one_hot(choices: Tensor, leaf: Leaf) -> Tensor:
    """All branches end to end, however many choices each has."""
    choices = ops.reshape(choices, (-1, leaf.size))
    owners = np.repeat(np.arange(leaf.size, dtype="int32"), leaf.branches)
    values = np.concatenate([np.arange(count) for count in leaf.branches]) + leaf.low.ravel().astype("int64")[owners]
    return ops.equal(backend.take(choices, owners, axis=1) if leaf.size > 1 else choices, values.astype("int32"))
