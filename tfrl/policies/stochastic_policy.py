"""The policies of actor-critic agents."""

from typing import Any

import keras
from keras import ops

from tfrl.backend import Tensor
from tfrl.core import Nest, Spaces, internal
from tfrl.networks.memory import State
from tfrl.policies.action_head import ActionHead, Proposal
from tfrl.policies.gaussian import Gaussian
from tfrl.policies.policy import Policy, pattern


@keras.saving.register_keras_serializable("tfrl")
class StochasticPolicy(Policy):
    """Learns a distribution over any action space, and greedily takes its likeliest action."""

    def __init__(self, spaces: Spaces, *, gaussian: Gaussian | None, **options: Any) -> None:
        super().__init__(spaces, ActionHead.of(spaces.action, gaussian), gaussian=gaussian, **options)

    def sample_with_log_prob(self, observations: Nest, noise: Nest, state: State = None) -> tuple[Nest, Tensor]:
        """For Box actions, returns the samples of `distribution` that standard normal noise stands for, and their
        log-probabilities. Gradients flow through both."""
        return self.propose(observations, noise, state)[:2]

    @internal
    def propose(self, observations: Nest, noise: Nest, state: State) -> Proposal:
        """`sample_with_log_prob` for any action."""
        features = self.features(observations, state)
        return self.head.propose(features, self.legal(observations), self.spaces.action.flatten(noise))

    @internal
    def head_fingerprint(self, features: Tensor, noise: Tensor | None = None) -> list[Tensor]:
        return super().head_fingerprint(features, ops.convert_to_tensor(pattern((self.noise_size,))))

    @internal
    def weights_form(self) -> Any:
        gaussian = self.constructor_options()["gaussian"]
        return super().weights_form(), bool(gaussian and gaussian.squash)
