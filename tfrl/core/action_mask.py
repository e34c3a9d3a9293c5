"""The part of an observation that says which actions are legal."""

from collections.abc import Sequence

import numpy as np

from tfrl.core.errors import InputError
from tfrl.core.space import Space

KEY = "action_mask"


def branches_of(action: Space) -> list[int]:
    """Returns the number of choices in each discrete branch, in the order in which a mask lays them end to end."""
    return [choices for leaf in action.leaves for choices in leaf.branches]


def mask_size(action: Space) -> int:
    """Returns how many flags a mask for these actions has, and refuses actions without choices."""
    if not (size := sum(branches_of(action))):
        raise InputError(f"action_space is {action}, but only Discrete and MultiDiscrete can be masked.")
    return size


class Mask:
    """Where the mask is among an observation's leaves, and where each branch starts in it."""

    def __init__(self, observation: Space, action: Space) -> None:
        branches = branches_of(action)
        self.size = sum(branches)
        self.starts = np.cumsum([0, *branches[:-1]])
        found = observation.structure[KEY]
        if not branches:
            raise InputError(f"The observation has an {KEY}, but {action} has no choices to mask. Rename that entry.")
        if (KEY,) not in observation.paths or found.size != self.size or found.branches:
            raise InputError(
                f"observation_space[{KEY!r}] is {found}, but the action's branches have {branches} choices. "
                f"Make it MultiBinary({self.size}): one flag a choice, the branches end to end."
            )
        self.index = observation.paths.index((KEY,))
        self._action = action

    def flags(self, observations: Sequence[np.ndarray]) -> np.ndarray:
        """Returns which choices are legal, from the leaves of a batch."""
        return observations[self.index].reshape(-1, self.size) != 0

    def check_actions(self, observations: Sequence[np.ndarray], actions: Sequence[np.ndarray]) -> None:
        """Refuses recorded steps whose action their observation did not allow."""
        parts = zip(self._action.leaves, actions, strict=True)
        choices = [(part.astype(int) - leaf.low).reshape(len(part), -1) for leaf, part in parts if leaf.branches]
        legal = np.take_along_axis(self.flags(observations), np.hstack(choices).astype(int) + self.starts, axis=1)
        if not legal.all():
            raise InputError(
                f"The action at step {np.argwhere(~legal)[0, 0]} is one that its observation's {KEY} forbids. "
                "Pair each action with the observation before it."
            )

    def check(self, observations: Sequence[np.ndarray], who: str) -> None:
        """Refuses a batch in which some branch has no legal choice. `who` has a `{}` for the row."""
        possible = np.logical_or.reduceat(self.flags(observations), self.starts, axis=1)
        if not possible.all():
            row, branch = np.argwhere(~possible)[0]
            raise InputError(
                f"{who.format(row)} has no legal action: its {KEY} is all zeros for branch {branch}. "
                "End the episode there, or add a choice that does nothing and is then legal."
            )
