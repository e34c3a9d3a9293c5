"""The doubly robust estimate (Jiang and Li 2016, arXiv:1511.03722): fitted values, and their errors reweighted."""

import math
from typing import NamedTuple

import numpy as np

from tfrl.core import Space
from tfrl.evaluation.trials import Trials

_BANDWIDTH = 0.1
"""In deviations of the logged actions. A logged Box counts for the actor's by a Gaussian kernel of this width."""
_LARGEST_LOG_WEIGHT = 100.0


class Weights(NamedTuple):
    """How much likelier the actor was than the logged controller to do what was done in an episode so far."""

    by_step: np.ndarray
    by_episode: np.ndarray

    @property
    def effective_sample_size(self) -> float:
        squares = np.square(self.by_episode).sum()
        return float(self.by_episode.sum() ** 2 / squares) if squares else 0.0


def weights_of(space: Space, trials: Trials) -> Weights:
    """A step whose probability is not known gets none, and neither do those after it. Their fitted values stand."""
    likelihoods = np.mean([_likelihoods(space, trials, each) for each in trials.proposed], axis=0)
    counts = (likelihoods > 0) & ~np.isnan(trials.log_probs)
    ratios = np.where(counts, np.log(np.where(counts, likelihoods, 1)) - trials.log_probs, 0)
    logs, zeros = (_sums_so_far(each, trials.places) for each in (ratios, ~counts))
    by_step = np.where(zeros > 0, 0, np.exp(np.minimum(logs, _LARGEST_LOG_WEIGHT)))
    return Weights(by_step, by_step[np.append(trials.places[1:] == 0, True)])


def _likelihoods(space: Space, trials: Trials, proposed: list[np.ndarray]) -> np.ndarray:
    """Over samples of the actor's actions, the mean of this is the probability that it takes the logged one."""
    result = np.ones(len(trials.steps))
    for leaf, logged, own in zip(space.leaves, trials.actions, proposed, strict=True):
        logged, own = (each.reshape(len(result), -1).astype(float) for each in (logged, own[trials.steps]))
        if leaf.kind != "Box":
            result *= (logged == own).all(axis=1)
            continue
        widths = _BANDWIDTH * np.maximum(logged.std(axis=0), np.finfo("float32").tiny)
        densities = np.exp(-np.square((logged - own) / widths) / 2) / (widths * math.sqrt(2 * math.pi))
        is_inside = (leaf.low.ravel() < logged) & (logged < leaf.high.ravel())  # A clipped action has no density.
        result *= (densities * is_inside).prod(axis=1)
    return result


def _sums_so_far(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    sums = np.cumsum(values)
    return sums - (sums - values)[np.arange(len(values)) - places]
