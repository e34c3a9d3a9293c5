"""Users' own objects that act."""

from typing import Protocol

import numpy as np

from tfrl.core import InputError, Nest, Space, Spaces
from tfrl.core.leaf import cast_exactly
from tfrl.runtime import Actor


class Controller(Protocol):
    """A user's own way to play one episode at a time."""

    def act(self, observation: Nest, /) -> Nest: ...

    def reset(self) -> None: ...


def spaces_of_actor(actor: object, name: str = "actor") -> Spaces | None:
    """Returns None for a controller, and refuses what cannot act."""
    if not (hasattr(actor, "act") and hasattr(actor, "reset")):
        raise InputError(
            f"{name} is {actor!r}, but must have `act` and `reset`. Open a file with tfrl.load or tfrl.runtime.load."
        )
    return actor.spaces if isinstance(actor, Actor) else None


def as_batch(space: Space, action: Nest) -> list[np.ndarray]:
    """Returns the leaves of a controller's action, with one row."""
    parts = zip(space.leaves, space.labels, space.flatten(action), strict=True)
    batch = []
    for leaf, label, part in parts:
        try:
            batch.append(cast_exactly(np.array(part), leaf.dtype).reshape(1, *leaf.shape))
        except (TypeError, ValueError) as error:
            raise InputError(f"The controller's {label} is {part!r}, which does not fit {leaf}.") from error
    return batch
