"""Estimates an actor's return from a log, with an interval, or says why the log cannot tell."""

import math
from typing import Any

import numpy as np

from tfrl.core import InputError, Spaces, whole_number
from tfrl.core.leaf import first_unusable_row
from tfrl.episodes import Episodes
from tfrl.episodes.episodes import EpisodeSource, as_episodes
from tfrl.episodes.inferring import spaces_of_episodes
from tfrl.evaluation.actors import Controller, spaces_of_actor
from tfrl.evaluation.fitted_q import MOST_INPUTS, FittedQ, can_compare
from tfrl.evaluation.importance import (
    Estimate,
    Range,
    cumulative_weights,
    doubly_robust,
    inverse_propensity,
    missing_weight,
    self_normalized,
)
from tfrl.evaluation.overlap import Overlap
from tfrl.evaluation.steps import FEWEST_EPISODES, Timeline, steps_of, timeline_of
from tfrl.runtime import Actor

_MOST_FITTED, _MOST_WEIGHTED = 50_000, 1_000_000
"""Of a longer log, random episodes with so many steps are used."""
_LONGEST_EPISODE, _LONGEST_PIECE = 10_000, 1000
_FEWEST_FITTED, _FEWEST_EFFECTIVE, _AMPLE_EFFECTIVE = 10, 30, 200
"""Effective sample sizes."""
_MOST_UNTRIED, _MOST_UNCOVERED = 0.01, 0.15
"""Shares of the actor's steps."""
_KERNEL_SHARE = 0.1
_NORMALIZED, _ROBUST, _FITTED = "self-normalised", "doubly robust", "fitted Q"
_UNKNOWN: dict[str, Any] = {
    **dict.fromkeys(["episode_return", "inverse_propensity", "self_normalized", "doubly_robust", "fitted_q"], math.nan),
    **dict.fromkeys(["effective_sample_size", "uncovered_share"], math.nan),
    **dict.fromkeys(["low", "logged_low"], -math.inf),
    **dict.fromkeys(["high", "logged_high"], math.inf),
    **dict.fromkeys(["method", "reason"]),
}
_EXPLORE = "Log more steps of a policy that explores there, or keep the actor closer to the logged controller."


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
        actor: An agent, an actor from `tfrl.runtime.load`, or any object with `act(observation)` and `reset()`. One
            that acts at random should also have `probability(observation, action)`.
        episodes: A log with rewards: a `tfrl.Episodes`, the path of one, or a data frame.
        deterministic: Whether the actor takes its likeliest actions or samples them.
        max_episode_steps: The most steps that a return sums. By default the log's longest episode. One endless run is
            cut into tenths, of at most 1,000 steps.
        seed: Seeds the sampling and the fitting.

    Returns:
        `episode_return`, within a 95% interval from `low` to `high`, and the `method` that gave it. Where the log
        cannot tell, those are NaN, infinite and None, and `reason` says why. The logged controller has
        `logged_return`, `logged_low` and `logged_high`. The evidence is `fitted_q`; `inverse_propensity`,
        `self_normalized`, `doubly_robust` and `effective_sample_size`, which are NaN without the actions'
        probabilities; `uncovered_share`; and `episodes` of `max_episode_steps`.
    """
    known = spaces_of_actor(actor)
    log = as_episodes(episodes, known)
    if getattr(actor, "gives_scores", False) and not log.ends[:-1].any():  # A bandit's table has a decision a row.
        log = log.decisions(np.ones(len(log), bool))
    spaces = known.for_steps(log.observations) if known else spaces_of_episodes(log, renumber=False)
    random = np.random.default_rng(whole_number("seed", seed, minimum=0))
    check_can_estimate(spaces, log)
    horizon = _usual_horizon(log) if max_episode_steps is None else whole_number("max_episode_steps", max_episode_steps)
    whole = timeline_of(log, horizon)
    logged = self_normalized(whole, np.ones(len(whole.times)))
    found = _UNKNOWN | {"logged_return": logged.value, "episodes": whole.episode_count, "max_episode_steps": horizon}
    if not whole.rewards.any():
        return found | {"reason": "Every reward in the log is 0, so it does not show what can be earned. Log more."}
    bounds = _return_bounds(whole)
    found["logged_low"], found["logged_high"] = logged.interval(bounds)
    if whole.episode_count < FEWEST_EPISODES:
        return found | {"reason": f"The log has fewer than {FEWEST_EPISODES} episodes of up to {horizon:,} steps."}

    timeline, sampling = whole.sample(_MOST_FITTED, random), None if deterministic else random
    steps = steps_of(actor, spaces, log, timeline, sampling)
    overlap = Overlap(spaces, steps)
    with np.errstate(all="ignore"):  # Values that diverge end in a reason.
        fitted = FittedQ(spaces, timeline, steps, overlap).fit(random)
    found["fitted_q"], uncovered = fitted.estimate.value, fitted.uncovered_share
    candidates = {_FITTED: fitted.estimate} if can_compare(spaces) or whole.horizon == 1 else {}

    if not np.isnan(steps.log_probs).any():
        weights = cumulative_weights(overlap.ratios(overlap.bandwidth(_KERNEL_SHARE)), timeline)
        robust = doubly_robust(timeline, weights, fitted.start_values, fitted.errors)
        if overlap.is_exact and timeline.episode_count < whole.episode_count and weights[timeline.is_last].any():
            timeline = whole.sample(_MOST_WEIGHTED, random)  # Weights are cheap, and rare rewards need every row.
            ratios = Overlap(spaces, steps_of(actor, spaces, log, timeline, sampling)).ratios(bandwidth=1)
            weights = cumulative_weights(ratios, timeline)
        normalized, missing = self_normalized(timeline, weights), missing_weight(weights[timeline.is_last])
        found |= {"inverse_propensity": inverse_propensity(timeline, weights), "doubly_robust": robust.value}
        found["self_normalized"] = normalized.value if weights.any() else math.nan
        found["effective_sample_size"] = normalized.sample_size
        # Over many steps, weight also goes missing where each step is covered but whole episodes are too rare.
        if overlap.is_exact and (whole.horizon == 1 or not missing):
            candidates |= {_NORMALIZED: normalized, _ROBUST: robust}
            uncovered = max(uncovered, missing)

    method, found["uncovered_share"] = _best_method(candidates, whole.horizon, bounds), uncovered
    if reason := _uncovered_reason(method, uncovered, *overlap.untried(fitted.visits)):
        return found | {"reason": reason}
    if method is None:
        return found | {"reason": f"Too few of the logged steps are like the actor's to judge it by. {_EXPLORE}"}
    return found | _answer(method, candidates[method], uncovered, bounds, whole)


def check_can_estimate(spaces: Spaces, log: Episodes) -> None:
    """Refuses a log from which no actor's return can be estimated."""
    if log.rewards is None:
        raise InputError("These episodes have no rewards to estimate from. Name their reward_column or cost_column.")
    if (step := first_unusable_row(log.rewards)) is not None:
        raise InputError(
            f"The reward at step {step} is {log.rewards[step]}. Replace it with a finite number. For an actor's log, "
            "say what a step without a reward means: missing_reward=0 or 'skip' in Episodes.load, or --missing-reward."
        )
    has_box = any(leaf.kind == "Box" for leaf in spaces.action.leaves)
    if log.log_probs is not None and not has_box and len(steps := np.flatnonzero(log.log_probs > 1e-3)):
        raise InputError(
            f"The action at step {steps[0]} has the probability {np.exp(log.log_probs[steps[0]]):.4g}, but that of a "
            "choice is at most 1. Divide percentages by 100."
        )
    if not can_compare(spaces) and (log.log_probs is None or np.isnan(log.log_probs).any()):
        raise InputError(
            f"observation_space is {spaces.observation}, but without the probability of every action an estimate "
            f"takes no images and at most {MOST_INPUTS} numbers. Log the probabilities, or judge this policy in an env."
        )


def _usual_horizon(log: Episodes) -> int:
    lengths = log.lengths
    if len(lengths) >= FEWEST_EPISODES and lengths.max() <= _LONGEST_EPISODE:
        return int(lengths.max())
    return int(np.clip(len(log) // 10, 1, min(_LONGEST_PIECE, lengths.max())))


def _return_bounds(timeline: Timeline) -> Range:
    """Returns the least and the most that an episode can earn, as far as the logged rewards show.

    An extreme that was reached only once, among many values, is no limit. It gets a margin, but keeps its sign.
    """
    values, counts = np.unique(timeline.rewards, return_counts=True)
    low, high = values[0], values[-1]
    margin = (high - low) / 4 * (len(values) > 2)
    low = max(low - margin * (counts[0] == 1), 0 if low >= 0 else -math.inf)
    high = min(high + margin * (counts[-1] == 1), 0 if high <= 0 else math.inf)
    lengths = (1 if timeline.terminations.any() else timeline.horizon), timeline.horizon
    return float(min(low * each for each in lengths)), float(max(high * each for each in lengths))


def _best_method(candidates: dict[str, Estimate], horizon: int, bounds: Range) -> str | None:
    """Prefers the method that assumes least, unless another is clearly more precise."""
    fitted, normalized = candidates.get(_FITTED), candidates.get(_NORMALIZED)
    if fitted and fitted.sample_size < (_FEWEST_EFFECTIVE if horizon == 1 else _FEWEST_FITTED):
        fitted = None
    if normalized is None or normalized.sample_size < _FEWEST_EFFECTIVE:
        return _FITTED if fitted else None
    method = _ROBUST if candidates[_ROBUST].error < 0.95 * normalized.error else _NORMALIZED
    low, high = candidates[method].interval(bounds)
    if fitted and horizon > 1 and normalized.sample_size < _AMPLE_EFFECTIVE and low <= fitted.value <= high:
        return _FITTED if np.ptp(fitted.interval(bounds)) < (high - low) / 2 else method
    return method


def _uncovered_reason(method: str | None, uncovered: float, untried: float, example: str) -> str | None:
    """Weights do not mind a choice that is absent only by chance, among very many. Fitted values do."""
    if untried > _MOST_UNTRIED and (method in (None, _FITTED) or uncovered > _MOST_UNTRIED):
        return (
            f"On {untried:.0%} of its steps, the actor takes an action that the log never has, such as {example}. "
            "Log a policy that tries it."
        )
    if uncovered > _MOST_UNCOVERED:
        return (
            f"On {uncovered:.0%} of its steps, the actor does what the log never did in a similar situation, or goes "
            f"on where the log ends. {_EXPLORE}"
        )
    return None


def _answer(method: str, found: Estimate, uncovered: float, bounds: Range, timeline: Timeline) -> dict[str, Any]:
    """Widens the interval, since the uncovered steps may earn anything. One that then says nothing is no answer.

    That is one which spans most of what can be earned, or is wide beside the estimate itself, its gain over the log,
    and the spread of the logged returns.
    """
    (least, most), returns = bounds, timeline.totals(timeline.rewards)
    value = min(max(found.value, least), most)
    low, high = found._replace(value=value).interval(bounds)
    if method == _FITTED:  # A model's error, unlike the noise of rewards, does not shrink towards a bound.
        low, high = min(low, max(value - 2 * found.error, least)), max(high, min(value + 2 * found.error, most))
    low, high = min(low - uncovered * (low - least), value), max(high + uncovered * (most - high), value)
    spread = returns.std() * (1 if timeline.horizon == 1 else 4)
    if not high - low <= min(0.7 * (most - least), max(abs(value), 2 * abs(value - returns.mean()), spread)):
        return {"reason": f"The return may be anywhere from {low:.4g} to {high:.4g}. {_EXPLORE}"}
    return {"episode_return": value, "low": low, "high": high, "method": method}
