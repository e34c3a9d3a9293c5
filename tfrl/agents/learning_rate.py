"""What moves an agent's learning rate: a schedule, the algorithm, a callback, or the decay at the end of `fit`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras

from tfrl.backend import optimizers
from tfrl.core import InputError
from tfrl.settings import Settings

_CALLBACKS = keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau


class RateRules(NamedTuple):
    """All that may claim the learning rate during one call of `fit` or `update`."""

    settings: Settings
    owner: str | None
    """The name of any setting by which the algorithm moves its own rate."""
    callbacks: Sequence[keras.callbacks.Callback] | None
    optimizer_has_own: bool

    def check(self, optimizer: Any) -> None:
        claims = self._claims()
        if len(claims) > 1:
            raise InputError(f"{claims[0]}, and {claims[1]} too. Keep one of them.")
        if self.settings.value("final_decay") or (claims and not self._callback_sets_it()):
            optimizers.check_learning_rate_is_free(optimizer)

    def decays(self) -> bool:
        """Whether `fit` ends on a falling learning rate."""
        chosen = self.settings.value("final_decay")
        return not (self.optimizer_has_own or self._claims()) if chosen is None else chosen

    def _claims(self) -> list[str]:
        claims = {
            "learning_rate is a schedule": "learning_rate" in self.settings.scheduled(),
            f"{self.owner} sets the rate": self.owner,
            "a callback sets the rate": self._callback_sets_it(),
        }
        return [claim for claim, holds in claims.items() if holds]

    def _callback_sets_it(self) -> bool:
        return any(isinstance(callback, _CALLBACKS) for callback in keras.tree.flatten(self.callbacks))
