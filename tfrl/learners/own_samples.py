"""Telling whether recorded actions are a policy's own samples.

Each action is ranked among some that the policy draws for the same step. If it is the policy's own, it is as likely
to have any of those ranks. So a bet on its rank is fair whatever the distribution, and by Markov's inequality fair
bets multiply their stake by k with a probability of at most 1 / k.
"""

import math

import numpy as np

from tfrl.core import InputError

DRAWS = 7
_EVIDENCE = math.log(1e9)
"""Own samples are refused at most about once in so many calls."""
_TOLERANCE = 0.3
"""In standard deviations of a rank, how far a policy that is quantised or an update behind may be off."""
_WILD = 8
"""In nats for one element, how much less likely than the usual draw an action is before it counts on its own."""
_STAKES = 1.0, 3.0, 8.0
_FIRST_FORECAST = 16
_MOST_ELEMENTS = 32
"""How many of an observation's or an action's are looked at."""


def check_own(
    observations: list[np.ndarray],
    actions: list[list[np.ndarray]],
    surprises: np.ndarray,
    noise_steps: int,
    greed: float = 0.0,
) -> float:
    """Refuses actions that are greedy or wild, or that lean to one side, everywhere or for some observations.

    Args:
        observations: The leaves, with one row a step.
        actions: The leaves of the recorded actions, and then of each of the policy's draws.
        surprises: For each of those and each step, −log p up to a constant of the step.
        noise_steps: For how many steps one draw of noise is held. Those count as one.
        greed: What the call before returned: the evidence from a run of greedy actions, which short episodes add up.
    """
    surprises = np.nan_to_num(surprises).astype("float64")
    likeliest = surprises <= surprises.min(0)
    greed = greed - float(np.log(likeliest.mean(0)).sum()) if likeliest[0].all() else 0.0
    if greed > _EVIDENCE * noise_steps:
        raise _error("Each of these actions is the agent's likeliest, so they are not")
    elements = np.array(list(map(_elements, actions)))
    wild = surprises > np.median(surprises, 0) + _WILD * math.sqrt(sum(leaf[0].size for leaf in actions[0]))
    scores = np.dstack([surprises, wild, elements])
    ranks = np.array([np.sign(each - scores).sum(0) for each in scores]) / (2 * DRAWS)
    forecast, evidence = _forecast(_elements(observations), ranks[0]), []
    for stake in _STAKES:
        up, down = _winnings(ranks, stake), _winnings(-ranks, stake)
        evidence += [up.sum(0), down.sum(0), (up * (forecast > 0) + down * (forecast < 0)).sum(0)]
    if np.max(evidence) > (_EVIDENCE + math.log(np.size(evidence))) * noise_steps:
        raise _error("These actions differ too much from the agent's own draws to be")
    return greed


def _forecast(seen: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Returns a linear guess at each step's ranks from its observation. Only earlier steps inform it, to be fair."""
    seen, forecast, start = np.column_stack([seen, np.ones(len(seen))]), np.zeros_like(ranks), _FIRST_FORECAST
    while start < len(seen):
        forecast[start : 2 * start] = seen[start : 2 * start] @ (np.linalg.pinv(seen[:start]) @ ranks[:start])
        start *= 2
    return forecast


def _winnings(ranks: np.ndarray, stake: float) -> np.ndarray:
    """Returns the log of what a bet on a high rank pays, for each step and score, less a fee for the tolerance."""
    return stake * (ranks[0] - _TOLERANCE * ranks.std(0)) - np.log(np.exp(stake * ranks).mean(0))


def _elements(leaves: list[np.ndarray]) -> np.ndarray:
    """Returns (steps, elements), with evenly spaced ones of a large leaf."""
    flat = (leaf.reshape(len(leaf), -1) for leaf in leaves)
    return np.hstack([each[:, :: math.ceil(each.shape[1] / _MOST_ELEMENTS)] for each in flat]).astype("float64")


def _error(finding: str) -> InputError:
    return InputError(
        f"{finding} its samples, and an on-policy agent learns correctly from no others. Collect them with "
        "act(observation, deterministic=False) since the last update. To learn from another controller's steps, use "
        "BC, or an agent with a replay buffer."
    )
