"""What the logged controller never does in some situations.

Among many observations, neighbours are too far apart to show that. So each action is also looked at along the few
directions that explain it best: a linear fit, and single observations.
"""

import numpy as np
from scipy import ndimage

_FEWEST_ALIKE, _ALIKE_SHARE = 100, 0.02
_SINGLE_DIRECTIONS, _BINS = 2, 16
_SLACK = 0.25
"""In deviations of the logged action."""


class Habits:
    """`observed` has a point for each row, and `steps` says which rows have a logged action."""

    def __init__(self, observed: np.ndarray, steps: np.ndarray) -> None:
        self._observed, self._steps = np.clip(observed, -10, 10), steps
        self._logged = self._observed[steps].astype("float64") - self._observed[steps].mean(axis=0)
        self._inverse = np.linalg.pinv(self._logged.T @ self._logged, hermitian=True)
        self._orders = np.argsort(self._logged, axis=0)

    def is_unheard_of(self, logged: np.ndarray, own: np.ndarray, fewest_alike: float = 0) -> np.ndarray:
        """Returns at which rows the actor's number is outside the range of the logged one in similar situations."""
        bins = np.array_split(logged[self._orders], min(_BINS, len(logged)))
        telling = np.argsort(np.var([each.mean(axis=0) for each in bins], axis=0))[-_SINGLE_DIRECTIONS:]
        fitted = self._observed @ (self._inverse @ (logged @ self._logged))
        width, slack = int(max(_FEWEST_ALIKE, _ALIKE_SHARE * len(logged), fewest_alike)), _SLACK * logged.std()
        result = np.zeros(len(own), bool)
        for scores in fitted, *self._observed[:, telling].T:
            order = np.argsort(scores[self._steps], kind="stable")
            ordered, values = scores[self._steps][order], logged[order]
            # Equal scores are one situation, however many steps they are.
            firsts = np.flatnonzero(np.append(True, np.diff(ordered) > 0))
            places = np.searchsorted(ordered[firsts], scores).clip(max=len(firsts) - 1)
            lows = np.minimum.reduceat(ndimage.minimum_filter1d(values, width), firsts)
            highs = np.maximum.reduceat(ndimage.maximum_filter1d(values, width), firsts)
            result |= (own < lows[places] - slack) | (own > highs[places] + slack)
        return result
