"""Following a replay buffer's steps forward: for n-step returns, and for the sequences that a memory learns from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfrl.replay.buffer import NO_ROW, Replay

OutcomesAt = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From rows to the rewards and terminations that are learned from."""


class NSteps(NamedTuple):
    """The steps from some rows on. Each list has n arrays, which are shaped like those rows.

    A return stops early at the end of its episode, or at the newest step of it. Its last row is then repeated, with a
    weight of 0.
    """

    rows: list[np.ndarray]
    weights: list[np.ndarray]
    """How much each step's reward counts in the return."""
    returns: np.ndarray
    discounts: np.ndarray
    """How much the value after the last step counts."""
    peaks: np.ndarray
    """The size of the largest reward in the return."""


def n_steps(replay: Replay, rows: np.ndarray, *, n: int, gamma: float, outcomes_at: OutcomesAt) -> NSteps:
    returns, ended = outcomes_at(rows)
    steps, weights, discounts = [rows], [np.ones(rows.shape)], gamma * ~ended
    peaks = abs(returns)
    for _ in range(n - 1):
        following = replay.next_in_episode(rows)
        goes_on = (following != NO_ROW) & (discounts > 0)
        steps.append(rows := np.where(goes_on, following, rows))
        weights.append(discounts * goes_on)
        rewards, ended = outcomes_at(rows)
        returns, peaks = returns + weights[-1] * rewards, np.maximum(peaks, abs(rewards))
        discounts = np.where(goes_on, discounts * (gamma * ~ended), discounts)
    return NSteps(steps, weights, returns, discounts, peaks)


def windows(
    replay: Replay, rows: np.ndarray, *, before: int, length: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the steps around (minibatches, sequences) rows, along a new middle axis: `before` that lead up to each
    row, and `length` from it on. The second array marks each step that does not follow from the one before it.

    A window runs on into the env's next episode, so that none needs padding, and an episode's first steps are learned
    from as often as its others. After an env's newest step it goes on at a random row, and its oldest step is repeated.
    """
    steps = [rows]
    is_cut: list[np.ndarray] = []
    for _ in range(before):
        earlier = replay.predecessors(steps[0])
        is_cut.insert(0, earlier == NO_ROW)
        steps.insert(0, np.where(is_cut[0], steps[0], earlier))
    is_cut.insert(0, np.ones(rows.shape, bool))
    for elsewhere in random.integers(len(replay), size=(length - 1, *rows.shape)):
        following = replay.successors[steps[-1]]
        is_cut.append(following == NO_ROW)
        steps.append(np.where(is_cut[-1], elsewhere, following))
    window = np.stack(steps, axis=1)
    return window, np.stack(is_cut, axis=1) | replay.columns["firsts"][window]
