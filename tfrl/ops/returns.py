"""Returns and advantages. Arguments have shape (steps, envs)."""

from keras import ops

from tfrl.backend import Tensor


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
