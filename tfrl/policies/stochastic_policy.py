"""The policies of actor-critic agents."""

from typing import Any

import keras

from tfrl.distributions import ActionHead, Gaussian
from tfrl.policies.policy import Policy
from tfrl.spaces import Spaces


@keras.saving.register_keras_serializable("tfrl")
class StochasticPolicy(Policy):
    """Learns a distribution over any action space, and greedily takes its likeliest action."""

    def __init__(self, spaces: Spaces, *, gaussian: Gaussian | None, **options: Any) -> None:
        super().__init__(spaces, ActionHead.of(spaces.action, gaussian), activation="tanh", **options)
        self._options = {"gaussian": gaussian, **options}.copy  # A function is not tracked.

    def _config(self) -> dict[str, Any]:
        return self._options()
