"""Action values and their distributions."""

import numpy as np
from keras import ops

from tfrl.backend import Tensor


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
