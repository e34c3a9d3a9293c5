"""Importance weights, the estimates that need only those, and intervals that hold when rewards are rare."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from tfrl.evaluation.steps import Timeline

_LARGEST_LOG_WEIGHT = 100.0
_TAIL = 0.025

Range = tuple[float, float]


class Estimate(NamedTuple):
    """A mean return, with what its interval needs.

    Attributes:
        error: Its standard error, on `degrees` of freedom.
        sample_size: How many equally weighted outcomes its weights are worth.
        shifts: How far down and up it would move with one more outcome of the greatest weight, the worst or the best.
    """

    value: float
    error: float
    degrees: int
    sample_size: float
    shifts: Range

    def interval(self, bounds: Range) -> Range:
        """Returns a 95% interval within the bounds.

        Each end is the quantile of a beta distribution with the mean and variance that the estimate would have after
        one more extreme outcome. For equally weighted clicks that is Clopper and Pearson's exact interval, which keeps
        its width when there is no click. With many outcomes it becomes the usual normal one.
        """
        low, high = bounds
        if low == high:
            return bounds
        error = self.error * special.stdtrit(self.degrees, _TAIL) / special.ndtri(_TAIL)
        ends = []
        for shift, tail, bound in zip(self.shifts, (_TAIL, 1 - _TAIL), (0, 1), strict=True):
            mean = min(max((self.value + shift - low) / (high - low), 0), 1)
            variance = (error**2 + shift**2) / (high - low) ** 2
            count = mean * (1 - mean) / max(variance, 1e-14) - 1
            if count > 1:
                share = special.betaincinv(mean * count, (1 - mean) * count, tail)
            else:  # The mean is within its error of a bound, where no beta distribution fits.
                share = min(max(mean + special.ndtri(tail) * math.sqrt(variance), 0), 1)
            if abs(share - bound) < 0.05 * abs(mean - bound):  # A policy may well earn the bound itself.
                share = bound
            ends.append(float(low + share * (high - low)))
        return ends[0], ends[1]


def estimate_of(scores: np.ndarray, weights: np.ndarray, outcomes: np.ndarray, *, total: float = 1) -> Estimate:
    """Makes an estimate of the mean of each episode's score.

    Args:
        scores: One for each episode.
        weights: How much each outcome counts.
        outcomes: The returns or the rewards that the weights apply to.
        total: How many outcomes one return sums.
    """
    size, shifts = 0.0, (0.0, 0.0)
    if (mass := weights.sum()) > 0:
        size, largest = mass**2 / np.square(weights).sum(), abs(weights).max()
        share, mean = total * largest / (mass + largest), weights @ outcomes / mass
        shifts = share * min(outcomes.min() - mean, 0), share * max(outcomes.max() - mean, 0)
    error = scores.std(ddof=1) / len(scores) ** 0.5 if len(scores) > 1 else math.inf
    return Estimate(float(scores.mean()), float(error), max(len(scores) - 1, 1), float(size), shifts)


def cumulative_weights(ratios: np.ndarray, timeline: Timeline) -> np.ndarray:
    """Returns for each step the product of its episode's probability ratios so far."""

    def sums_so_far(values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(values)
        return sums - (sums - values)[np.arange(len(values)) - timeline.times]

    logs = sums_so_far(np.log(np.where(ratios > 0, ratios, 1)))
    return np.where(sums_so_far(ratios == 0) > 0, 0, np.exp(np.minimum(logs, _LARGEST_LOG_WEIGHT)))


def self_normalized(timeline: Timeline, weights: np.ndarray) -> Estimate:
    """Sums the weighted mean reward at each time, times the weighted chance that an episode lasts so long.

    That chance is Kaplan and Meier's, so an episode that was cut off counts for as long as it lasted. With equal
    weights and no such episode, the result is the plain mean of the returns.
    """
    times, rewards, terminations = timeline.times, timeline.rewards, timeline.terminations
    mass, paid, ended = (np.bincount(times, weights * each, timeline.horizon) for each in (1, rewards, terminations))
    means = np.divide(paid, mass, out=np.full(timeline.horizon, rewards.mean()), where=mass > 0)
    hazards = np.divide(ended, mass, out=np.zeros(timeline.horizon), where=mass > 0)
    survival = np.cumprod(np.append(1, 1 - hazards))
    to_come = np.append(np.cumsum((survival[:-1] * means)[::-1])[::-1], 0)
    values = np.divide(to_come, survival, out=np.zeros_like(to_come), where=survival > 0)
    errors = rewards - means[times] - (terminations - hazards[times]) * values[times + 1]
    shares = np.divide(weights * survival[times], mass[times], out=np.zeros(len(times)), where=weights > 0)
    scores = values[0] + timeline.totals(shares * errors) * timeline.episode_count
    return estimate_of(scores, weights[timeline.is_last], timeline.totals(rewards))


def inverse_propensity(timeline: Timeline, weights: np.ndarray) -> float:
    """Returns the mean return when each reward is multiplied by its weight, which is unbiased but noisy."""
    return self_normalized(timeline._replace(rewards=weights * timeline.rewards), np.ones(len(weights))).value


def doubly_robust(timeline: Timeline, weights: np.ndarray, start_values: np.ndarray, errors: np.ndarray) -> Estimate:
    """Adds the weighted errors of fitted values to those values (Jiang and Li 2016, arXiv:1511.03722)."""
    scores = start_values + timeline.totals(weights * errors)
    return estimate_of(scores, weights[timeline.is_last], timeline.totals(timeline.rewards))


def missing_weight(weights: np.ndarray) -> float:
    """Returns the share of the actor's episodes that the log lacks, if its weights average surely less than 1."""
    missing = 1 - weights.mean()
    return float(missing) if missing > 1e-4 + 3.5 * weights.std() / len(weights) ** 0.5 else 0.0
