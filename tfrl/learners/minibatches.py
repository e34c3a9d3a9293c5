"""Which rows of a rollout each gradient step takes."""

import math
from typing import NamedTuple

import numpy as np

from tfrl.core import Transitions


class Minibatches(NamedTuple):
    rows: np.ndarray
    """(minibatches, length, sequences): indices into the flattened rollout. The shape depends on its shape alone."""
    per_pass: np.ndarray
    """How many minibatches make one pass. Those beyond the last pass are padding."""


def draw_minibatches(
    shape: tuple[int, ...], rows: int, *, size: int | None, length: int, passes: int, random: np.random.Generator
) -> Minibatches:
    """Cuts the first `rows` steps of a rollout into sequences, and deals them out anew for each pass.

    The steps form a ring, one env after the other, which each pass starts cutting at a random place: so no pair of
    steps is always cut apart. A last sequence or minibatch is filled up from the first.

    Args:
        shape: The rollout's steps and envs.
        rows: How many of them count. The others are padding.
        size: Steps in a minibatch, rounded down to whole sequences, but at least one. None takes all.
        length: The most steps in a sequence: 1 without memory.
        passes: How many times each step is taken.
        random: The source of the order.
    """
    steps, room = shape[0], math.prod(shape)
    size = min(size or room, room)
    length = min(length, steps)
    ring = np.arange(room, dtype="int32").reshape(shape).T.ravel()[:rows]
    width = math.ceil(room / length) if size == room else max(1, size // length)
    count = math.ceil(rows / length)
    per_pass = math.ceil(count / width)
    dealt = []
    for _ in range(passes):
        start = random.integers(length) if 1 < length < steps else 0
        firsts = start + length * random.permutation(count)[np.arange(per_pass * width) % count]
        dealt.append(ring[(firsts.reshape(per_pass, 1, width) + np.arange(length)[:, None]) % rows])
    most = passes * math.ceil(math.ceil(room / length) / width)
    return Minibatches(np.concatenate(dealt)[np.arange(most) % (passes * per_pass)], np.array(per_pass, "int32"))


def fresh_rows(rollout: Transitions) -> np.ndarray | None:
    """With memory, marks the rows of the flattened rollout that do not follow from the step before them.

    That goes by the env's own episodes, since memory outlasts a lost life, as it does in play.
    """
    ends = rollout.terminations | rollout.truncations
    return np.concatenate([np.ones_like(ends[:1]), ends[:-1]]).ravel() if rollout.states else None
