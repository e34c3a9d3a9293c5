"""How the arguments of `fit` become epochs and updates."""

import inspect
import math
from collections.abc import Callable, Collection
from typing import Any

from tfrl.core import InputError, suggest, whole_number

DEFAULT_EPOCHS = 10
LONGEST_DEFAULT_EPOCH = 100_000
MOST_EPOCHS = 10**7

# Arguments of Keras's `fit` and Stable-Baselines3's `learn`, and what takes their place.
_INSTEAD = {
    "validation_data": "Use validation_env.",
    "validation_split": "Use validation_env.",
    "validation_steps": "Use validation_episodes.",
    "validation_batch_size": "Use validation_episodes.",
    "total_timesteps": "Use steps.",
    "callback": "Use callbacks.",
    **dict.fromkeys(
        ["x", "y", "shuffle", "class_weight", "sample_weight"], "An agent makes its own data: give env and steps."
    ),
}


def checked_epochs(epochs: object) -> int:
    """All epochs are planned before the first, so a huge number of them would fill the memory."""
    if (count := whole_number("epochs", epochs)) > MOST_EPOCHS:
        raise InputError(f"The run has {count:,} epochs, but at most {MOST_EPOCHS:,} are allowed. Give fewer epochs.")
    return count


class Plan:
    """The length of a call of `fit`."""

    def __init__(self, steps: int | None, epochs: int | None, steps_per_epoch: int | None, initial_epoch: int) -> None:
        if (steps is None) == (steps_per_epoch is None):
            raise InputError("fit needs either steps, as in fit(env, steps=100_000), or steps_per_epoch and epochs.")
        self._each_epoch = steps is None
        self._steps = (
            whole_number("steps_per_epoch", steps_per_epoch) if steps is None else whole_number("steps", steps)
        )
        self._epochs = None if epochs is None else whole_number("epochs", epochs)
        self.initial_epoch = whole_number("initial_epoch", initial_epoch, minimum=0)

    def updates_by_epoch(self, steps_per_update: int) -> list[int]:
        """Returns the number of updates in each epoch. `steps` is never cut into more epochs than it has updates."""
        updates = math.ceil(self._steps / steps_per_update)
        if self._each_epoch:
            updates *= self._epochs or 1
        longest = max(1, LONGEST_DEFAULT_EPOCH // steps_per_update)
        default = 1 if self._each_epoch else max(DEFAULT_EPOCHS, math.ceil(updates / longest))
        epochs = checked_epochs(min(updates, self._epochs or default))
        if self.initial_epoch > epochs:
            raise InputError(
                f"initial_epoch is {self.initial_epoch}, but there are only {epochs} epochs, with {updates} updates of "
                f"{steps_per_update} steps in all. Ask for more steps or epochs."
            )
        return [updates // epochs + (epoch < updates % epochs) for epoch in range(epochs)]


def refuse_unknown_arguments(unknown: Collection[str], fit: Callable[..., Any], settings: Collection[str]) -> None:
    for name in unknown:
        if name in settings:
            advice = f"It is a setting: give {name} to the agent's constructor."
        else:
            advice = _INSTEAD.get(name) or suggest(name, inspect.signature(fit).parameters.keys() - {"self", "unknown"})
        raise InputError(f"fit has no argument {name!r}. {advice}")
