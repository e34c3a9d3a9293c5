"""What agents learn from, whether it came from an env or from a recording."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Transitions(NamedTuple):
    """Arrays that share their leading axes. Observations and actions are lists of leaves, as the env has them."""

    observations: list[Any]
    actions: list[Any]
    samples: list[Any]
    """The actions in the units of the policy's distribution, before any clipping. Empty where nobody knows them."""
    rewards: Any
    next_observations: list[Any]
    """What each action led to: at an episode's end, its final observation."""
    terminations: Any
    truncations: Any
    lives_lost: Any
    states: list[Any]
    """With memory, one array: the state that each action was taken with."""
    next_states: list[Any]
    """The state that belongs to each next observation, also where the episode ended there."""
    costs: list[Any] = []  # noqa: RUF012
    """Where the learner needs them, one array: the cost of each step."""

    def map(self, function: Callable[[Any], Any]) -> "Transitions":
        """Applies `function` to each array."""
        fields: Any = (list(map(function, field)) if isinstance(field, list) else function(field) for field in self)
        return Transitions(*fields)

    @classmethod
    def joined(cls, parts: Sequence["Transitions"], axis: int) -> "Transitions":
        """Concatenates the parts. Leaves that some of them lack, as random steps lack samples, are left out."""

        def join(fields: Sequence[Any]) -> Any:
            if isinstance(fields[0], list):
                return [np.concatenate(leaves, axis) for leaves in zip(*fields, strict=False)]
            return np.concatenate(fields, axis)

        return parts[0] if len(parts) == 1 else cls(*map(join, zip(*parts, strict=True)))
