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
"""The share of observations that must get the same action. Rounding decides near-ties, so it cannot be all."""


def check_agreement(exported: Actor, reference: Actor, observations: Nest) -> None:
    """Compares both signatures, with the same noise, after a batch of one has shown that the batch size is free."""
    space = reference.spaces.action
    exported.act_batch(keras.tree.map_structure(lambda leaf: leaf[:1], observations))
    for signature in GREEDY, SAMPLE:
        found, wanted = (
            space.flatten(actor.act_batch(observations, deterministic=signature == GREEDY, seed=0)[0])
            for actor in (exported, reference)
        )
        agreement = np.all(list(map(_same_rows, space.leaves, found, wanted)), axis=0).mean()
        if agreement < MIN_AGREEMENT:
            raise ExportError(
                f"The export's {signature} signature acts like the agent on only {agreement:.0%} of "
                f"{len(wanted[0])} observations, so nothing was written. Look in the network for a layer that is "
                "random at inference, or that computes something else when it is traced."
            )


def _same_rows(leaf: Leaf, found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    found, wanted = found.astype("float64"), wanted.astype("float64")
    low, high = (np.where(leaf.bounded, bound, 0).astype("float64") for bound in (leaf.low, leaf.high))
    allowed = TOLERANCE * np.where(leaf.bounded, high - low, np.maximum(abs(wanted), 1))
    if leaf.kind != "Box":
        allowed = np.zeros(())
    elif leaf.dtype.kind == "f":  # The last digit of a narrow dtype, or of a range far from zero, may round either way.
        allowed = allowed + abs(wanted) * max(np.finfo(leaf.dtype).eps, np.finfo("float32").eps)
    return (abs(found - wanted) <= allowed).reshape(len(found), -1).all(axis=1)
