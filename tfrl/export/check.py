"""Running an export against the agent that it came from."""

import keras
import numpy as np
from numpy.typing import ArrayLike

from tfrl.errors import ExportError
from tfrl.evaluation.agreement import MIN_AGREEMENT, TOLERANCE, compare
from tfrl.runtime import Actor
from tfrl.runtime.description import GREEDY, SAMPLE
from tfrl.spaces import Nest

STATE_TOLERANCE = 1e-3


def check_agreement(exported: Actor, reference: Actor, observations: Nest, ties: ArrayLike = False) -> None:
    """Compares both signatures, with the same noise, after a batch of one has shown that the batch size is free.

    On the rows that are `ties`, any action agrees.
    """
    space = reference.spaces.action
    exported.act_batch(keras.tree.map_structure(lambda leaf: leaf[:1], observations))
    state = _some_states(reference, observations)
    for signature in GREEDY, SAMPLE:
        (found, found_state), (wanted, wanted_state) = (
            actor.act_batch(observations, state, deterministic=signature == GREEDY, seed=0)
            for actor in (exported, reference)
        )
        found, wanted = space.flatten(found), space.flatten(wanted)
        # Each element by itself: in a large action, rounding would decide some near-tie on most rows.
        agreement = (compare(space, found, wanted, TOLERANCE).same | np.reshape(ties, (-1, 1))).mean(axis=0).min()
        if found_state is not None and wanted_state is not None:
            close = np.isclose(found_state, wanted_state, rtol=STATE_TOLERANCE, atol=STATE_TOLERANCE)
            agreement = min(agreement, close.all(axis=1).mean())
        if agreement < MIN_AGREEMENT:
            raise ExportError(
                f"The export's {signature} signature acts like the agent on only {agreement:.0%} of "
                f"{len(wanted[0])} observations, so nothing was written. Look in the network for a layer that is "
                "random at inference, or that computes something else when it is traced."
            )


def _some_states(actor: Actor, observations: Nest) -> np.ndarray | None:
    """Returns what the memory holds after a few other rows' observations. Zeros would leave it unchecked."""
    state = None
    for _ in range(4 if actor.state_size else 0):
        state = np.roll(np.asarray(actor.act_batch(observations, state)[1]), 1, axis=0)
    return state
