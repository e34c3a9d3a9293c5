"""Observations and actions as points, whose distances say how alike two steps are."""

from collections.abc import Sequence

import numpy as np

from tfrl.core import Leaf, Spaces
from tfrl.evaluation.trials import Trials

_BOX_ACTION_WEIGHT, _CHOICE_WEIGHT = 0.35, 3.0
"""Another choice is always far away. The effect of a Box is nearly linear, so it is interpolated over a wider range."""
_STATE_WEIGHT = 0.3
_FITTED_SAMPLES = 2


class Points:
    """Numbers count in their deviations over the log, and different choices are far apart.

    Attributes:
        observed: One for each row of the trials, without an action.
        logged: One for each step, with the action that was taken.
        proposed: For a few samples of the actor's actions, one for each row of the trials.
    """

    def __init__(self, spaces: Spaces, trials: Trials) -> None:
        seen = _encoded(spaces.observation.leaves, trials.observations, trials.observations, 1, 1)
        if width := trials.states.shape[1]:
            weight = _STATE_WEIGHT * (seen.shape[1] / width) ** 0.5
            seen = np.hstack([seen, weight * _standardized(trials.states, trials.states)])

        def beside(rows: np.ndarray, actions: list[np.ndarray]) -> np.ndarray:
            weights = _BOX_ACTION_WEIGHT, _CHOICE_WEIGHT
            return np.hstack([rows, _encoded(spaces.action.leaves, actions, trials.actions, *weights)])

        self.observed = seen
        self.logged = beside(seen[trials.steps], trials.actions)
        self.proposed = [beside(seen, each) for each in trials.proposed[:_FITTED_SAMPLES]]


def _encoded(
    leaves: Sequence[Leaf], arrays: Sequence[np.ndarray], logged: Sequence[np.ndarray], box: float, choice: float
) -> np.ndarray:
    parts = []
    for leaf, array, usual in zip(leaves, arrays, logged, strict=True):
        flat, usual = array.reshape(len(array), -1), usual.reshape(len(usual), -1)
        if leaf.kind == "Box":
            parts.append(box * _standardized(flat, usual))
        else:
            parts += [choice * _codes(column, known) for column, known in zip(flat.T, usual.T, strict=True)]
    return np.hstack(parts, dtype="float32")


def _codes(choices: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """Binary digits keep two choices at least 1 apart, in few dimensions. Those that were never logged share a code."""
    known = np.unique(logged)
    numbers = np.where(np.isin(choices, known), np.searchsorted(known, choices), len(known))
    return (numbers[:, None] >> np.arange(len(known).bit_length())) & 1


def _standardized(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The deviations leave out the extremes, since one -9999 from a broken sensor would make all else look alike."""
    usual = usual.astype("float64")
    deviations = usual.clip(*np.quantile(usual, [0.01, 0.99], axis=0, method="nearest")).std(axis=0)
    deviations = np.where(deviations > 1e-9 * abs(usual).min(axis=0), deviations, usual.std(axis=0))
    scaled = (values - np.median(usual, axis=0)) / np.where(deviations > 0, deviations, 1)
    return scaled.astype("float32")
