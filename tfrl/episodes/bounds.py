"""Finding recorded values that lie outside their Box."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfrl.core import InputError, Leaf, Nest, Space

_OVERSHOOT = 0.01
"""How far a value may pass a bound, as a share of its range. A log rounds its numbers."""
_OUTLIERS = 0.1
"""The share of the steps on which a value may be outside its Box. More point to other units or another order."""


class Origin(NamedTuple):
    """Where in a table the observations stood."""

    source: str
    rows: np.ndarray
    columns: Nest
    """A list of names in the place of each leaf."""


def outside(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    """Returns which elements of a batch pass a bound by more than rounding explains."""
    low, high = leaf.low.astype("float64"), leaf.high.astype("float64")
    slack = _OVERSHOOT * (np.where(leaf.bounded, high, 1) - np.where(leaf.bounded, low, 0))
    return (values < low - slack) | (values > high + slack)


def check(space: Space, observations: Sequence[np.ndarray], origin: Origin | None, *, is_trusted: bool) -> None:
    """Refuses observations that are often outside the space unless they are trusted, and else warns of the first."""
    notices = []
    for index, (leaf, values) in enumerate(zip(space.leaves, observations, strict=True)):
        if leaf.image_axes or not (stray := outside(leaf, values).reshape(len(values), -1)).any():
            continue
        is_often = (stray.sum(axis=0) > max(1, _OUTLIERS * len(values))) & (not is_trusted)
        step, element = np.unravel_index((stray & is_often if is_often.any() else stray).argmax(), stray.shape)
        if origin:
            name = space.flatten(origin.columns)[index][element]
            place = f"In {origin.source}, row {origin.rows[step]}, column {name!r}"
        else:
            indices = "".join(f"[{each}]" for each in np.unravel_index(element, leaf.shape))
            place = f"At step {step} of the demonstrations, {space.labels[index]}{indices}"
        notices.append(
            f"{place} is {values[step].flat[element]:g}, but its space goes from {leaf.low.flat[element]:g} to "
            f"{leaf.high.flat[element]:g}. {stray.any(axis=1).sum():,} of {len(values):,} steps are outside the Box."
        )
        if is_often.any():
            raise InputError(
                f"{notices[-1]} Correct the units and the order of the observations. If the env gives such values "
                "too, widen its Box, or give the arrays to tfrl.Episodes with its spaces."
            )
    if notices:
        warnings.warn(f"{notices[0]} They are used as they are.", stacklevel=1)
