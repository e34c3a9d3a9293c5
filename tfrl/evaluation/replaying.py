"""Giving an actor recorded observations in order."""

from typing import NamedTuple

import numpy as np

from tfrl.runtime import Actor

BATCH_SIZE = 64


class Replayed(NamedTuple):
    """Lists of leaves, with one row a step. Without memory there are no states."""

    actions: list[np.ndarray]
    states: list[np.ndarray]
    next_states: list[np.ndarray]


def replay(actor: Actor, observations: list[np.ndarray], ends: np.ndarray, state: np.ndarray | None = None) -> Replayed:
    """Returns the greedy action at every step. Episodes run side by side, the first from any `state`."""
    spaces, steps = actor.spaces, len(ends)
    ends = ends | (not actor.state_size)  # Without memory, each step is as good as an episode of its own.
    firsts = np.flatnonzero(np.append(True, ends[:-1]))
    actions = [np.empty((steps, *leaf.shape), leaf.dtype) for leaf in spaces.action.leaves]
    states, next_states = np.zeros((2, steps, actor.state_size), "float32")
    if state is not None:
        states[0] = state
    for start in range(0, len(firsts), BATCH_SIZE):
        rows = firsts[start : start + BATCH_SIZE]
        while len(rows):
            batch = spaces.observation.unflatten(leaf[rows] for leaf in observations)
            found, after = actor.act_batch(batch, states[rows] if actor.state_size else None)
            for leaf, part in zip(actions, spaces.action.flatten(found), strict=True):
                leaf[rows] = part
            if after is not None:
                next_states[rows] = after
            rows = rows[~ends[rows] & (rows + 1 < steps)] + 1
            states[rows] = next_states[rows - 1]
    return Replayed(actions, *([each] if actor.state_size else [] for each in (states, next_states)))
