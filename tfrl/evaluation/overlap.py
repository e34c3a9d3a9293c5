"""Compares an actor's actions with the logged ones, and finds where the log has nothing like them."""

import math

import numpy as np

from tfrl.core import Spaces
from tfrl.core.leaf import side_by_side
from tfrl.evaluation.regression import deviations
from tfrl.evaluation.steps import Steps

_NARROWEST = 0.02
"""The least width of the kernel, in deviations of the logged actions."""
_SHORT_LOG = 600
_OVERSHOOT = 0.05
_STRAY_MATCHES, _MISSED_MATCHES = 2, 20


class Overlap:
    """How near each logged action is to each draw of the actor's. Choices must be equal, and Boxes close.

    Attributes:
        has_box: Whether any part of the action is continuous.
        is_exact: Whether `ratios` needs no kernel, and so has no bias.
        logged: The Box elements of the logged actions, in their deviations.
        drawn: The same for each draw of the actor's, at every row.
    """

    def __init__(self, spaces: Spaces, steps: Steps) -> None:
        self._spaces, self._steps = spaces, steps
        is_box = np.concatenate([np.full(leaf.size, leaf.kind == "Box") for leaf in spaces.action.leaves])
        self._logged, self._drawn = side_by_side(steps.actions), np.stack(list(map(side_by_side, steps.draws)))
        self._is_box, self.has_box = is_box, bool(is_box.any())
        self.is_exact = not self.has_box or steps.actor_probs is not None
        self._units = deviations(self._logged[:, is_box])
        self.logged, self.drawn = self._logged[:, is_box] / self._units, self._drawn[..., is_box] / self._units
        self._is_same = (self._drawn[:, steps.rows] == self._logged)[..., ~is_box].all(axis=-1)
        self._distances = np.linalg.norm(self.drawn[:, steps.rows] - self.logged, axis=-1)

    def bandwidth(self, share: float) -> float:
        """Returns the width of a Gaussian kernel that keeps about this share of the steps with the actor's choices.

        A short log keeps more, since its noise outweighs the kernel's bias.
        """
        distances = self._distances[self._is_same]
        if not len(distances):
            return _NARROWEST
        share = min(0.9, share * max(1, _SHORT_LOG / len(distances)))
        return max(_NARROWEST, float(np.quantile(distances, share)) / 1.5)

    def matches(self, bandwidth: float) -> np.ndarray:
        """Returns a number from 0 to 1 for each draw and step."""
        return self._is_same * np.exp(-np.square(self._distances / bandwidth) / 2)

    def ratios(self, bandwidth: float) -> np.ndarray:
        """Returns how much likelier the actor is to take each logged action than the log was, or NaN if unknown."""
        probs = self._steps.actor_probs
        if probs is None:
            volume = np.prod(math.sqrt(2 * math.pi) * bandwidth * self._units)
            probs = self.matches(bandwidth).mean(axis=0) / volume
        leaves = self._spaces.action.leaves
        low, high = (side_by_side([getattr(leaf, end)[None] for leaf in leaves]) for end in ("low", "high"))
        is_clipped = ((self._logged <= low) | (self._logged >= high))[:, self._is_box].any(axis=1)  # It has no density.
        return probs * ~is_clipped * np.exp(np.minimum(-self._steps.log_probs, 100))

    def untried(self, visits: np.ndarray) -> tuple[float, str]:
        """Returns the share of the actor's steps on which it takes an action that the log never has, and an example."""
        low, high = self._logged.min(axis=0), self._logged.max(axis=0)
        is_new = (self._drawn < low - _OVERSHOOT * (high - low)) | (self._drawn > high + _OVERSHOOT * (high - low))
        for column in np.flatnonzero(~self._is_box):
            is_new[..., column] = ~np.isin(self._drawn[..., column], self._logged[:, column])
        draw, row, column = np.unravel_index(np.argmax(is_new * visits[:, None]), is_new.shape)
        space, value = self._spaces.action, self._drawn[draw, row, column]
        parts = zip(space.leaves, space.tensor_names, strict=True)
        leaf, name, element = [(leaf, name, each) for leaf, name in parts for each in range(leaf.size)][column]
        words, place = (self._spaces.action_words or {}).get(name, []), value - leaf.low.flat[element]
        spelled = repr(words[int(place)]) if 0 <= place < len(words) else f"{value:.6g}"
        example = f"{spelled} for {name}" + f"[{element}]" * (leaf.size > 1)
        return float(is_new.any(axis=2).mean(axis=0) @ visits), example


def uncovered_below(predicted: np.ndarray, matches: np.ndarray) -> float:
    """Returns the propensity below which the log does not match the actor, or 0 if chance explains that.

    The steps are ranked by propensities that were learned on other steps. So a long run without a match, at the bottom
    of that ranking, is a kind of situation in which the logged controller never did what the actor does. It counts
    as long if the steps that rank next would have had many matches in it.
    """
    order = np.argsort(predicted)
    length = min(int(np.searchsorted(np.cumsum(matches[order]), _STRAY_MATCHES + 0.5)), len(order) - 1)
    expected = length * matches[order[length : 4 * length + 1]].mean()
    return float(predicted[order[length]]) if expected > _MISSED_MATCHES else 0.0
