"""The policy of TD3."""

from typing import Any

import keras

from tfrl.core import Spaces, internal
from tfrl.policies.action_head import ActionHead
from tfrl.policies.deterministic import DeterministicHead
from tfrl.policies.policy import Policy


@keras.saving.register_keras_serializable("tfrl")
class DeterministicPolicy(Policy):
    """Learns one action, within its bounds. Its samples add Gaussian noise to that."""

    def __init__(self, spaces: Spaces, *, exploration_noise: float, **options: Any) -> None:
        heads = [DeterministicHead(leaf, exploration_noise) for leaf in spaces.action.leaves]
        super().__init__(spaces, ActionHead(spaces.action, heads), **options)

    @internal
    def set_exploration_noise(self, value: float) -> None:
        for head in self.head.parts:
            head.deviation.set(value)

    @internal
    def agent_settings(self) -> dict[str, Any]:
        return super().constructor_options()

    @internal
    def constructor_options(self) -> dict[str, Any]:
        return {**super().constructor_options(), "exploration_noise": self.head.parts[0].deviation.value}
