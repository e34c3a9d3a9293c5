"""From an actor and a log to a return with an interval, or to the reason why there is none."""

import math
from typing import Any

import numpy as np

from tfrl.core import InputError, Spaces, whole_number
from tfrl.core.leaf import first_unusable_row
from tfrl.episodes import Episodes
from tfrl.episodes.episodes import EpisodeSource, as_episodes
from tfrl.episodes.inferring import spaces_of_episodes
from tfrl.evaluation.actors import Controller, spaces_of_actor
from tfrl.evaluation.coverage import MOST_UNCOVERED, Coverage, coverage_of
from tfrl.evaluation.doubly_robust import Weights, weights_of
from tfrl.evaluation.fitted_q import FittedQ
from tfrl.evaluation.points import Points
from tfrl.evaluation.trials import FEWEST_EPISODES, NO_ROW, places_in, trials_of
from tfrl.runtime import Actor

MOST_FEATURES = 512
_LONGEST_EPISODE, _LONGEST_PIECE = 10_000, 1000
_FEWEST_EFFECTIVE, _KERNEL_ERROR = 30, 0.25
_Z = 1.96
_SPLITS = 2
_BIAS_FACTOR = 2.5
"""The bias of an average over neighbours shrinks slowly with the data, so it is some times its change from half."""
_MISS_FACTOR = 2.0


def estimate(
    actor: Actor | Controller,
    episodes: EpisodeSource,
    *,
    deterministic: bool = True,
    max_episode_steps: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Returns what `tfrl.evaluate` would find as an actor's mean return, from a log alone.

    Args:
        actor: An agent, an actor from `tfrl.runtime.load`, or any object with `act(observation)` and `reset()`.
        episodes: A log with rewards: a `tfrl.Episodes`, the path of one, or a data frame.
        deterministic: Whether the actor takes its likeliest actions or samples them.
        max_episode_steps: The most steps that a return sums. By default the log's longest episode. One endless run is
            cut into tenths, of at most 1,000 steps.
        seed: Seeds the sampling, and how the log is halved for the interval.

    Returns:
        `episode_return`, between `low` and `high`, and the `method` that gave it. Where the log cannot tell, those are
        NaN, infinite and None, and `reason` says why. The logged controller has `logged_return`, `logged_low` and
        `logged_high`. The evidence is `fitted_q`, `doubly_robust` and `effective_sample_size`, of which the last two
        are NaN without the actions' probabilities; `uncovered_share`; and `episodes` of `max_episode_steps`.
    """
    known = spaces_of_actor(actor)
    log = as_episodes(episodes, known)
    spaces, random = known or spaces_of_episodes(log), np.random.default_rng(whole_number("seed", seed, minimum=0))
    check_can_estimate(spaces, log)
    horizon = _usual_horizon(log) if max_episode_steps is None else whole_number("max_episode_steps", max_episode_steps)
    places = places_in(log, horizon)
    found: dict[str, Any] = {
        "episode_return": math.nan,
        "low": -math.inf,
        "high": math.inf,
        "method": None,
        "reason": None,
    }
    found |= _logged(log, places, horizon) | {"episodes": int((places == 0).sum()), "max_episode_steps": horizon}
    found |= dict.fromkeys(["fitted_q", "doubly_robust", "effective_sample_size", "uncovered_share"], math.nan)
    if found["episodes"] < FEWEST_EPISODES:
        return found | {"reason": f"The log has fewer than {FEWEST_EPISODES} episodes of up to {horizon:,} steps."}

    trials = trials_of(actor, spaces, log, places, deterministic, random)
    points, numbers = Points(spaces, trials), trials.episode_numbers
    count, weights = numbers[-1] + 1, weights_of(spaces.action, trials)
    halves, corrected = [], np.zeros(count)
    for is_first in (random.permutation(count) % 2 == 0 for _ in range(_SPLITS)):
        for is_seen in is_first, ~is_first:
            half = FittedQ(trials, points, is_seen[numbers], horizon)
            starts, errors = half.evaluate(np.flatnonzero(~is_seen[numbers] & (weights.by_step > 0)))
            halves.append(starts.mean())
            corrected += ~is_seen * (starts + np.bincount(numbers, weights.by_step * errors)) / _SPLITS
    held_out = random.choice(np.flatnonzero(~is_seen[numbers]), 2000)
    whole = FittedQ(trials, points, np.ones(len(numbers), bool), horizon)
    starts, coverage = (
        whole.evaluate(numbers[:0])[0],
        coverage_of(spaces, trials, points, whole, half.logged_misses(held_out)),
    )
    found |= {"fitted_q": float(starts.mean()), "uncovered_share": coverage.uncovered_share}
    if not np.isnan(trials.log_probs).all():
        found |= {"doubly_robust": float(corrected.mean()), "effective_sample_size": weights.effective_sample_size}

    has_box = any(leaf.kind == "Box" for leaf in spaces.action.leaves)
    if _can_reweigh(weights, coverage, has_box):
        margin = _Z * corrected.std(ddof=1) / count**0.5
        if has_box:  # The kernel leaves some of the values' error.
            margin += _BIAS_FACTOR * abs(corrected.mean() - starts.mean())
        return found | _around(corrected.mean(), margin, "doubly robust")
    if coverage.reason:
        return found | {"reason": coverage.reason}
    noise = math.hypot(np.std(halves), starts.std() / count**0.5)
    spread, doubt = np.bincount(numbers, trials.rewards).std(), coverage.mean_miss + coverage.uncovered_share
    bias = _BIAS_FACTOR * abs(starts.mean() - np.mean(halves)) + _MISS_FACTOR * doubt * spread
    return found | _around(starts.mean(), _Z * noise + bias, "fitted Q")


def _can_reweigh(weights: Weights, coverage: Coverage, has_box: bool) -> bool:
    """Weights whose mean is under 1 show that the logged controller could not do all that the actor does.

    A mean that is surely near 1 shows that it could, even where the log is too sparse for that to be seen otherwise.
    """
    each = weights.by_episode
    missing, error = abs(each.mean() - 1), each.std() / len(each) ** 0.5
    if weights.effective_sample_size < _FEWEST_EFFECTIVE or coverage.untried:
        return False
    fits = missing <= (_KERNEL_ERROR if has_box else 3 * error + 0.01)
    return fits and (coverage.reason is None or missing + error <= MOST_UNCOVERED)


def can_compare(spaces: Spaces) -> bool:
    """Whether the distance between two such observations says how alike they are."""
    leaves = spaces.observation.leaves
    return not any(leaf.image_axes for leaf in leaves) and sum(leaf.size for leaf in leaves) <= MOST_FEATURES


def check_can_estimate(spaces: Spaces, log: Episodes) -> None:
    if log.rewards is None:
        raise InputError("These episodes have no rewards to estimate from. Name their reward_column or cost_column.")
    if (step := first_unusable_row(log.rewards)) is not None:
        raise InputError(f"The reward at step {step} is {log.rewards[step]}. Replace it with a finite number.")
    has_box = any(leaf.kind == "Box" for leaf in spaces.action.leaves)
    if log.log_probs is not None and not has_box and len(steps := np.flatnonzero(log.log_probs > 1e-3)):
        raise InputError(
            f"The action at step {steps[0]} has the probability {np.exp(log.log_probs[steps[0]]):.4g}, but that of a "
            "choice is at most 1. Divide percentages by 100."
        )
    if not can_compare(spaces):
        raise InputError(
            f"observation_space is {spaces.observation}, but an estimate compares observations directly, so it takes "
            f"no images and at most {MOST_FEATURES} numbers. Judge this policy in an env."
        )


def _around(value: float, margin: float, method: str) -> dict[str, Any]:
    return {
        "episode_return": float(value),
        "low": float(value - margin),
        "high": float(value + margin),
        "method": method,
    }


def _usual_horizon(log: Episodes) -> int:
    lengths = log.lengths
    if len(lengths) >= FEWEST_EPISODES and lengths.max() <= _LONGEST_EPISODE:
        return int(lengths.max())
    return int(np.clip(len(log) // 10, 1, min(_LONGEST_PIECE, lengths.max())))


def _logged(log: Episodes, places: np.ndarray, horizon: int) -> dict[str, float]:
    """An episode that was cut off counts for as long as it lasted, as in Kaplan and Meier's estimate of survival."""
    assert log.rewards is not None
    places, paid, terminations = (each[places != NO_ROW] for each in (places, log.rewards, log.terminations))
    counts, rewards, ended = (np.bincount(places, each, horizon) for each in (None, paid, terminations))
    means = np.where(counts > 0, rewards / np.maximum(counts, 1), paid.mean())
    value = means @ np.cumprod(np.append(1, 1 - ended / np.maximum(counts, 1))[:-1])
    firsts = np.flatnonzero(places == 0)
    returns, lasts = np.add.reduceat(paid, firsts), np.append(firsts[1:], len(places)) - 1
    whole = returns[terminations[lasts] | (places[lasts] == horizon - 1)]
    margin = _Z * whole.std(ddof=1) / len(whole) ** 0.5 if len(whole) > 1 else math.inf
    return {"logged_return": float(value), "logged_low": float(value - margin), "logged_high": float(value + margin)}
