"""Fitted Q evaluation (Le et al. 2019, arXiv:1903.08738) over a finite horizon.

With h steps left, Q is regressed on r + Q'(s', π(s')), where Q' is that for h − 1. The regression is an average over
neighbours, which are the same for every h, so each costs one product with a sparse matrix.
"""

from typing import Any

import numpy as np

from tfrl.evaluation.neighbors import Neighbors
from tfrl.evaluation.points import Points
from tfrl.evaluation.trials import NO_ROW, Trials

_ENOUGH_KNOWN = 0.1
"""Where less of a row's weight is on steps whose outcome is known, the log does not show what comes next."""


class FittedQ:
    """The actor's values, learned from the steps that `is_seen` marks.

    A step that was cut off without its final observation counts for the reward alone.

    Attributes:
        misses: For each row, how far the actor's step there is from the logged ones that stand for it.
    """

    def __init__(self, trials: Trials, points: Points, is_seen: np.ndarray, horizon: int) -> None:
        self._trials, self._points, self._horizon = trials, points, horizon
        self._neighbors = Neighbors(points.logged, is_seen)
        averages = list(map(self._neighbors.averages, points.proposed))
        self._weights: Any = sum(each.weights for each in averages) / len(averages)
        self.misses = np.max([each.misses for each in averages], axis=0)
        self._is_known = trials.terminations | (trials.following != NO_ROW)
        self._rewards, self._known = (self._neighbors.pooling @ each for each in (trials.rewards, self._is_known))
        known = self._weights @ self._known
        self._is_dead_end, self._shares = known < _ENOUGH_KNOWN, _shares(known)

    def evaluate(self, checked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the value of each episode's start, and for the `checked` steps r + V(s') − Q(s, a)."""
        trials, horizon = self._trials, self._horizon
        values, errors = np.zeros(len(self.misses) + 1), np.zeros(len(trials.steps))  # The last value is `NO_ROW`'s.
        checked = checked[np.argsort(trials.places[checked], kind="stable")]
        edges = np.searchsorted(trials.places[checked], np.arange(horizon + 1))
        taken: Any = self._neighbors.averages(self._points.logged[checked]).weights if len(checked) else None
        rewards = self._weights @ self._rewards
        for place in reversed(range(horizon)):
            following = values[trials.following]
            pooled = self._neighbors.pooling @ following
            if len(steps := checked[edges[place] : edges[place + 1]]):
                own = taken[edges[place] : edges[place + 1]]
                later = following[steps] - (own @ pooled) * _shares(own @ self._known)
                errors[steps] = trials.rewards[steps] - own @ self._rewards + self._is_known[steps] * later
            values[:-1] = rewards + np.where(self._is_dead_end, values[:-1], (self._weights @ pooled) * self._shares)
        return values[trials.steps[trials.places == 0]], errors

    def visits(self) -> tuple[np.ndarray, float]:
        """Returns the share of its steps that the actor would spend at each row, and the share beyond a dead end."""
        trials, rows = self._trials, len(self.misses)
        present = np.bincount(trials.steps[trials.places == 0], minlength=rows).astype(float)
        total, lost, (weights, pooling) = np.zeros(rows), 0.0, (self._weights.T, self._neighbors.pooling.T)
        for left in reversed(range(self._horizon)):
            total += present
            lost += left * (present @ self._is_dead_end)
            present = np.bincount(trials.following + 1, pooling @ (weights @ (present * self._shares)), rows + 1)[1:]
        return total / total.sum(), lost / (lost + total.sum())

    def logged_misses(self, steps: np.ndarray) -> np.ndarray:
        """Returns `misses` for these steps as they were logged."""
        return self._neighbors.averages(self._points.logged[steps]).misses


def _shares(known: np.ndarray) -> np.ndarray:
    """Returns what makes the weights of the steps with a known outcome sum to 1."""
    return (known >= _ENOUGH_KNOWN) / np.maximum(known, _ENOUGH_KNOWN)
