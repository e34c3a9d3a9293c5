"""The policies of actor-critic agents."""

from typing import Any

import keras

from tfrl.backend import Tensor
from tfrl.distributions import ActionHead, Gaussian
from tfrl.internal import internal
from tfrl.networks.memory import State
from tfrl.policies.policy import Policy
from tfrl.spaces import Nest, Spaces


@keras.saving.register_keras_serializable("tfrl")
class StochasticPolicy(Policy):
    """Learns a distribution over any action space, and greedily takes its likeliest action."""

    def __init__(self, spaces: Spaces, *, gaussian: Gaussian | None, **options: Any) -> None:
        super().__init__(spaces, ActionHead.of(spaces.action, gaussian), gaussian=gaussian, **options)

    def sample_with_log_prob(self, observations: Nest, noise: Nest, state: State = None) -> tuple[Nest, Tensor]:
        """For Box actions, returns the samples of `distribution` that standard normal noise stands for, and their
        log-probabilities. Gradients flow through both."""
        features, space = self.features(observations, state), self.spaces.action
        parts = zip(self.head.parts, space.flatten(noise), strict=True)
        samples, log_probs = zip(
            *(head.outputs.sample_with_log_prob(features, own) for head, own in parts), strict=True
        )
        return space.unflatten(samples), sum(log_probs)

    @internal
    def weights_form(self) -> Any:
        gaussian = self.constructor_options()["gaussian"]
        return super().weights_form(), bool(gaussian and gaussian.squash)
