"""How far a call of `fit` has come, and the callbacks that may move it."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

import keras

from tfrl.core import internal


@dataclasses.dataclass
class Position:
    """Where the loop of epochs is.

    Attributes:
        epoch: The one in progress.
        steps: How many are done.
        ending: Whether the epoch's steps are done, but not yet its validation and its logs.
        stopped: Whether a callback has ended the run.
    """

    epoch: int = 0
    steps: int = 0
    ending: bool = False
    stopped: bool = False


class ResumingCallback(keras.callbacks.Callback):
    """A callback that saves and restores the run. `fit` calls it after all the others."""

    @internal
    def prepare(self, model: keras.Model) -> None:
        """Called before `fit` has made anything from the agent's networks, which a restored run may need otherwise."""

    @internal
    def guarding(
        self, others: Sequence[keras.callbacks.Callback], position: Position, traits: Callable[[], dict[str, str]]
    ) -> contextlib.AbstractContextManager[None]:
        """Returns the context within which `fit` runs its epochs. `on_train_begin` may then change the position."""
        raise NotImplementedError
