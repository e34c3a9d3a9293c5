"""Random members of spaces, as a policy's tensors."""

from collections.abc import Sequence

import numpy as np

from tfrl.core.leaf import Leaf
from tfrl.core.spaces import Spaces


def draw(leaf: Leaf, rows: int, random: np.random.Generator) -> np.ndarray:
    """Uniform within the bounds, or within ±3 where there are none."""
    low, high = np.where(leaf.bounded, leaf.low, -3.0), np.where(leaf.bounded, leaf.high, 3.0)
    whole = leaf.dtype.kind != "f"
    values = random.uniform(low, high + whole, (rows, *leaf.shape))
    return np.clip(np.floor(values) if whole else values, leaf.low, leaf.high).astype(leaf.tensor_dtype)


def draw_actions(spaces: Spaces, observations: Sequence[np.ndarray], random: np.random.Generator) -> list[np.ndarray]:
    """Uniform over the actions that each observation allows."""
    rows = len(observations[0])
    actions = [draw(leaf, rows, random) for leaf in spaces.action.leaves]
    if mask := spaces.mask:
        scores = np.where(mask.flags(observations), random.random((rows, mask.size)), -1)
        branches = iter(np.split(scores, mask.starts[1:], axis=1))
        for leaf, action in zip(spaces.action.leaves, actions, strict=True):
            if leaf.branches:
                choices = np.stack([next(branches).argmax(axis=1) for _ in leaf.branches], axis=1)
                action[...] = choices.reshape(action.shape) + leaf.low
    return actions
