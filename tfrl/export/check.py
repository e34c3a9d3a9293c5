"""Running an export against the agent that it came from."""

import keras

from tfrl.errors import ExportError
from tfrl.evaluation.agreement import MIN_AGREEMENT, TOLERANCE, compare
from tfrl.runtime import Actor
from tfrl.runtime.description import GREEDY, SAMPLE
from tfrl.spaces import Nest


def check_agreement(exported: Actor, reference: Actor, observations: Nest) -> None:
    """Compares both signatures, with the same noise, after a batch of one has shown that the batch size is free."""
    space = reference.spaces.action
    exported.act_batch(keras.tree.map_structure(lambda leaf: leaf[:1], observations))
    for signature in GREEDY, SAMPLE:
        found, wanted = (
            space.flatten(actor.act_batch(observations, deterministic=signature == GREEDY, seed=0)[0])
            for actor in (exported, reference)
        )
        # Each element by itself: in a large action, rounding would decide some near-tie on most rows.
        agreement = compare(space, found, wanted, TOLERANCE).same.mean(axis=0).min()
        if agreement < MIN_AGREEMENT:
            raise ExportError(
                f"The export's {signature} signature acts like the agent on only {agreement:.0%} of "
                f"{len(wanted[0])} observations, so nothing was written. Look in the network for a layer that is "
                "random at inference, or that computes something else when it is traced."
            )
