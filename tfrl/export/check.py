"""Running an export against the agent that it came from."""

import keras
import numpy as np

from tfrl.errors import ExportError
from tfrl.runtime import Actor
from tfrl.runtime.description import GREEDY, SAMPLE
from tfrl.spaces import Leaf, Nest

TOLERANCE = 1e-4
"""How far a continuous action may move, as a share of its range, or of its size where it has no bounds."""
MIN_AGREEMENT = 0.99
"""The share of observations on which each element of the action must agree. Rounding decides near-ties, so not all."""


def check_agreement(exported: Actor, reference: Actor, observations: Nest) -> None:
    """Compares both signatures, with the same noise, after a batch of one has shown that the batch size is free."""
    space = reference.spaces.action
    exported.act_batch(keras.tree.map_structure(lambda leaf: leaf[:1], observations))
    for signature in GREEDY, SAMPLE:
        found, wanted = (
            space.flatten(actor.act_batch(observations, deterministic=signature == GREEDY, seed=0)[0])
            for actor in (exported, reference)
        )
        agreement = min(same.mean(axis=0).min() for same in map(_same, space.leaves, found, wanted))
        if agreement < MIN_AGREEMENT:
            raise ExportError(
                f"The export's {signature} signature acts like the agent on only {agreement:.0%} of "
                f"{len(wanted[0])} observations, so nothing was written. Look in the network for a layer that is "
                "random at inference, or that computes something else when it is traced."
            )


def _same(leaf: Leaf, found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    if leaf.kind != "Box":
        return found == wanted
    found, wanted = found.astype("float64"), wanted.astype("float64")
    low, high = (np.where(leaf.bounded, bound, 0).astype("float64") for bound in (leaf.low, leaf.high))
    size = np.where(leaf.bounded, high - low, np.maximum(abs(wanted), 1))
    # The last digit may round either way, which matters in a narrow dtype, far from zero, or among many integers.
    digit = abs(wanted) * np.finfo("float16" if leaf.dtype == "float16" else "float32").eps
    if leaf.dtype.kind != "f":
        digit = np.maximum(digit, size > 100)
    return abs(found - wanted) <= TOLERANCE * size + digit
