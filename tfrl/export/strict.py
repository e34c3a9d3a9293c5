"""The strict comparison of actions, for a quantised policy with no env to show which of its errors matter.

A regulator earns its return in the few steps before it comes to rest, and a brake is pulled on one step in a hundred.
Neither shows in the agreement on all steps, so each kind of step is counted by itself.
"""

from typing import NamedTuple

import numpy as np

from tfrl.core import Leaf
from tfrl.evaluation.verifying import allowed_distance

_SHARE_OF_SIZE, _SHARE_OF_DEVIATION = 0.5, 0.2
_FINEST = 5e-4
"""The share of the actions' spread that may always be lost. A policy at rest would otherwise allow no error at all."""
_STEPS_AHEAD = 4
_EXCUSED_MISSES = 2


class Detail(NamedTuple):
    """The result of the strict comparison for one leaf of the action."""

    same: np.ndarray
    """Where the actions agree, with the shape (steps, elements)."""
    worst_share: float
    """The agreement on the worst kind of step."""


def detail(leaf: Leaf, found: np.ndarray, wanted: np.ndarray, same: np.ndarray, ends: np.ndarray) -> Detail:
    """Judges one leaf of the actions of consecutive steps. `same` says where they agree coarsely."""
    if leaf.kind == "Box":
        is_close, is_moving = _within_size(leaf, found, wanted, ends)
        same = same & is_close
        kinds = is_moving | ~same
    else:  # Each choice is two kinds, since a policy that stops too early errs only on the last step of a run.
        choices = wanted.reshape(same.shape).astype("int64")
        kinds = 2 * choices + (choices != np.roll(choices, -1, axis=0))
    shares = [1.0]
    for agrees, column in zip(same.T, kinds.T, strict=True):
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        shares.append(((np.bincount(places, agrees) + _EXCUSED_MISSES) / counts).min())
    return Detail(same, float(min(shares)))


def _within_size(leaf: Leaf, found: np.ndarray, wanted: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns where the error is small beside the action, and where the action is neither at rest nor at a bound.

    An action's size is its distance from the median one, which may hold a load. Where that load changes with the task,
    the small corrections show only as changes from step to step.
    """
    rounding = allowed_distance(leaf, wanted, 0).reshape(len(wanted), -1)
    found, wanted = (each.astype("float64").reshape(len(each), -1) for each in (found, wanted))
    is_inside = (wanted > leaf.low.ravel() + rounding) & (wanted < leaf.high.ravel() - rounding)

    def typical(values: np.ndarray) -> np.ndarray:
        return np.ma.median(np.ma.masked_where(~is_inside, values), axis=0).filled(0)

    def ahead(values: np.ndarray) -> np.ndarray:
        """A small value is no sign of rest if a larger one soon follows in its episode."""
        for _ in range(_STEPS_AHEAD):
            values = np.maximum(values, np.roll(values, -1, axis=0) * ~ends[:, None])
        return values

    sizes, changes = abs(wanted - typical(wanted)), abs(wanted - np.roll(wanted, 1, axis=0))
    sizes = np.minimum(ahead(sizes), np.maximum(sizes, typical(sizes)))
    allowed = np.minimum(_SHARE_OF_SIZE * sizes, ahead(changes))
    if ends.all():  # Episodes of one step never come to rest, and actions that are alike there are so by chance.
        allowed = _SHARE_OF_DEVIATION * wanted.std(axis=0)
    least = _FINEST * np.ptp(wanted, axis=0) + rounding
    return ~is_inside | (abs(found - wanted) <= np.maximum(allowed, least)), is_inside & (allowed > least)
