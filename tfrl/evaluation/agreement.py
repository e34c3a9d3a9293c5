"""When two actions count as the same."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfrl.core import Leaf, Space

TOLERANCE = 1e-4
"""How far a continuous action may move, as a share of its range, or of its size where it has no bounds."""
TOLERANCES = {None: TOLERANCE, "float16": 1e-2, "dynamic": 0.1, "int8": 0.1, "full_int8": 0.1}
"""The same for each kind of quantisation."""
MIN_AGREEMENT = 0.99
"""The share of observations on which actions must agree. Rounding decides near-ties, so not all."""


class Comparison(NamedTuple):
    """Arrays of shape (rows, the action's elements)."""

    same: np.ndarray
    errors: np.ndarray
    """In the units of `TOLERANCE`. Another choice is an error of 1."""


def compare(space: Space, found: Sequence[np.ndarray], wanted: Sequence[np.ndarray], tolerance: float) -> Comparison:
    """Compares the leaves of two batches of actions."""
    leaves = [_compare_leaf(*parts, tolerance) for parts in zip(space.leaves, found, wanted, strict=True)]
    return Comparison(
        *(np.hstack([part.reshape(len(part), -1) for part in each]) for each in zip(*leaves, strict=True))
    )


def _compare_leaf(leaf: Leaf, found: np.ndarray, wanted: np.ndarray, tolerance: float) -> Comparison:
    if leaf.kind != "Box":
        return Comparison(found == wanted, (found != wanted).astype("float64"))
    found, wanted = found.astype("float64"), wanted.astype("float64")
    distance = abs(found - wanted)
    errors = np.nan_to_num(distance / _size(leaf, wanted), nan=1, posinf=1)
    return Comparison(distance <= allowed_distance(leaf, wanted, tolerance), errors)


def allowed_distance(leaf: Leaf, wanted: np.ndarray, tolerance: float) -> np.ndarray:
    """Returns how far each element of a batch of actions may be off."""
    wanted = wanted.astype("float64")
    if leaf.kind != "Box":
        return np.zeros_like(wanted)
    size = _size(leaf, wanted)
    # The last digit may round either way, which matters in a narrow dtype, far from zero, or among many integers.
    digit = abs(wanted) * np.finfo("float16" if leaf.dtype == "float16" else "float32").eps
    if leaf.dtype.kind != "f":
        digit = np.maximum(digit, size > 100)
    return tolerance * size + digit


def _size(leaf: Leaf, wanted: np.ndarray) -> np.ndarray:
    low, high = (np.where(leaf.bounded, bound, 0).astype("float64") for bound in (leaf.low, leaf.high))
    return np.where(low < high, high - low, np.maximum(abs(wanted), 1))
