"""Batches for any actor, local or served."""

from pathlib import Path

import numpy as np

FIRST_RELEASE = Path(__file__).parents[1] / "stored" / "1"
"""Its `ppo` has memory, and its exports give no probabilities."""
FIRST_OBSERVATION = {"camera": np.zeros((6, 6), "uint8"), "joints": np.float32([0.1, 0.05]), "mode": 1}


def random_rows(actor, count, seed=0):
    """Observations for an actor whose space is one Box."""
    (leaf,) = actor.spaces.observation.leaves
    return np.random.default_rng(seed).normal(0, 0.1, (count, *leaf.shape)).astype("float32")


def assert_no_actions(actor):
    """An empty batch must give what a batch of one gives, less the row."""

    def answer(rows, deterministic):
        space = actor.spaces.observation
        batch = space.unflatten([np.ones((rows, *leaf.shape), leaf.dtype) for leaf in space.leaves])
        actions, state = actor.act_batch(batch, deterministic=deterministic)
        return [*actor.spaces.action.flatten(actions), *([] if state is None else [state])]

    for deterministic in True, False:
        found, wanted = answer(0, deterministic), [array[:0] for array in answer(1, deterministic)]
        assert [(array.shape, array.dtype) for array in found] == [(array.shape, array.dtype) for array in wanted]
