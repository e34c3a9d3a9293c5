"""Pure batched maths in `keras.ops`, to write algorithms with. Returns and advantages take shapes (steps, envs)."""

import itertools

import numpy as np
from keras import ops

from tfrl.backend import Tensor
from tfrl.core import Leaf

__all__ = [
    "approximate_kl",
    "chosen",
    "clipped_surrogate",
    "generalized_advantages",
    "huber",
    "project_onto_support",
    "standardize",
    "v_trace",
]


def clipped_surrogate(ratios: Tensor, advantages: Tensor, clip_range: Tensor) -> Tensor:
    """PPO's policy loss (Schulman et al. 2017, equation 7): −mean(min(r A, clip(r, 1 − ε, 1 + ε) A))."""
    clipped = ops.clip(ratios, 1 - clip_range, 1 + clip_range)
    return -ops.mean(ops.minimum(ratios * advantages, clipped * advantages))


def approximate_kl(log_ratios: Tensor) -> Tensor:
    """KL(old ‖ new) from log r = log(new / old) at samples of the old: mean(r − 1 − log r), which is never negative."""
    return ops.mean(ops.exp(log_ratios) - 1 - log_ratios)


def standardize(values: Tensor) -> Tensor:
    """Shifts and scales to a mean of 0 and a deviation of 1."""
    return (values - ops.mean(values)) / (ops.std(values) + 1e-8)


def generalized_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminations: Tensor,
    truncations: Tensor,
    *,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """GAE (Schulman et al. 2016): A[t] = δ[t] + γ λ A[t+1], with δ[t] = r[t] + γ V(s'[t]) − V(s[t]).

    Only a termination drops the bootstrap V(s'), but either end of an episode cuts the sum.
    """
    errors = rewards + ops.where(terminations, 0.0, gamma * next_values) - values
    decays = ops.where(ops.logical_or(terminations, truncations), 0.0, gamma * gae_lambda)
    return _accumulate(errors, decays, ops.zeros_like(errors[0]), reverse=True)


def v_trace(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminations: Tensor,
    truncations: Tensor,
    *,
    weights: Tensor,
    traces: Tensor,
    gamma: float,
) -> tuple[Tensor, Tensor]:
    """V-trace (Espeholt et al. 2018): v[t] = V(s[t]) + w[t] δ[t] + γ c[t] (v[t+1] − V(s[t+1])), with clipped
    importance ratios as the weights w and the traces c. Returns v, and the advantages w[t] (r[t] + γ v[t+1] − V(s[t])).
    """
    errors = rewards + ops.where(terminations, 0.0, gamma * next_values) - values
    decays = ops.where(ops.logical_or(terminations, truncations), 0.0, gamma)
    gains = _accumulate(weights * errors, decays * traces, ops.zeros_like(errors[0]), reverse=True)
    next_gains = ops.concatenate([gains[1:], ops.zeros_like(gains[:1])])
    return values + gains, weights * (errors + decays * next_gains)


def running_returns(rewards: Tensor, ends: Tensor, carried: Tensor, *, gamma: float) -> tuple[Tensor, Tensor]:
    """R[t] = r[t] + γ R[t−1] within each episode, which is as large as a value but known at once.

    Returns R, and what to give as `carried` with the steps that follow; zeros start new episodes.
    """
    kept = ops.where(ends, 0.0, gamma)
    returns = _accumulate(rewards, ops.concatenate([ops.ones_like(kept[:1]), kept[:-1]]), carried, reverse=False)
    return returns, returns[-1] * kept[-1]


def explained_variance(values: Tensor, returns: Tensor) -> Tensor:
    """1 − Var(returns − values) / Var(returns): 1 for a perfect critic, and 0 for a constant one."""
    total = ops.var(returns)
    return ops.where(total > 0, 1 - ops.divide_no_nan(ops.var(returns - values), total), 0.0)


def _accumulate(terms: Tensor, decays: Tensor, start: Tensor, *, reverse: bool) -> Tensor:
    """y[t] = terms[t] + decays[t] × the y of the step visited before."""

    def step(total: Tensor, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        total = inputs[0] + inputs[1] * total
        return total, total

    return ops.scan(step, start, (terms, decays), reverse=reverse)[1]


def chosen(by_action: Tensor, choices: Tensor) -> Tensor:
    """From (batch, actions, ...) takes each row's entry for its choice. Unlike a gather, its gradient is dense."""
    picks = ops.equal(choices[:, None], np.arange(by_action.shape[1], dtype="int32"))
    return ops.sum(ops.where(picks[(..., *[None] * (len(by_action.shape) - 2))], by_action, 0.0), axis=1)


def huber(errors: Tensor, delta: float) -> Tensor:
    """e² / 2 up to an error of `delta`, and from there a straight line."""
    inner = ops.minimum(ops.abs(errors), delta)
    return inner * (ops.abs(errors) - inner / 2)


def project_onto_support(returns: Tensor, probs: Tensor, support: np.ndarray) -> Tensor:
    """C51's projection (Bellemare et al. 2017, equation 7), for an evenly spaced support.

    Each row's mass `probs[j]` at `returns[j]` goes to the two atoms around it, more to the nearer. None is lost: what
    lies on an atom stays there, and what lies beyond an end goes to that end.
    """
    last = len(support) - 1
    positions = ops.clip((returns - support[0]) * (last / (support[-1] - support[0])), 0, last)
    shares = ops.maximum(1 - ops.abs(positions[:, None, :] - np.arange(last + 1, dtype="float32")[:, None]), 0)
    return ops.sum(shares * probs[:, None, :], axis=-1)


def one_hot(choices: Tensor, leaf: Leaf) -> Tensor:
    """Returns floats, with all branches end to end, however many choices each has.

    It is written in ops that a microcontroller has, in int8 too. Those lack a gather of integers and a cast to int8.
    """
    choices, parts, start = ops.reshape(choices, (-1, leaf.size, 1)), [], 0
    for count, run in itertools.groupby(leaf.branches):
        stop = start + len(list(run))
        values = leaf.low.reshape(1, -1, 1)[:, start:stop].astype("int64") + np.arange(count)
        is_chosen = ops.equal(choices if stop - start == leaf.size else choices[:, start:stop], values.astype("int32"))
        parts.append(ops.reshape(ops.where(is_chosen, 1.0, 0.0), (-1, values.size)))
        start = stop
    return ops.concatenate(parts, -1)
