"""The model of a state's value."""

import keras

from tfrl.backend import Tensor, modes
from tfrl.backend.untracked import Untracked
from tfrl.core import Nest, Spaces
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.layers import dense
from tfrl.networks.memory import State
from tfrl.networks.torsos import build_torso
from tfrl.policies.policy import Policy

_JOINING_WIDTH = 64


class Critic(keras.Model):
    """From a batch of observations to one value each, in the units of the rewards that it learns from.

    A shared critic is only a head on the policy's features. Any other has a torso of its own, and reads the policy's
    memory without training it. Either way the policy's state is all the state that there is.

    Args:
        spaces: The policy's own, or those with privileged entries, which only a torso of its own can read.
    """

    def __init__(self, policy: Policy, spaces: Spaces, network: Blueprint | None, *, shared: bool) -> None:
        super().__init__(name="critic", autocast=False)
        self.encoder = policy.encoder_for(spaces)
        self._policy = Untracked(policy)
        self.torso = None if shared else build_torso(self.encoder, network, policy.style.value)
        width = policy.width if self.torso is None else self.torso.output_shape[-1]
        self.joiner = None
        if policy.state_size and not shared:
            self.joiner = dense(_JOINING_WIDTH, policy.style.value.activation)
            self.joiner.build((None, width + policy.width))
            width = _JOINING_WIDTH
        self.head = keras.layers.Dense(1, kernel_initializer="orthogonal", name="head", dtype="float32")
        self.head.build((None, width))
        self.build(self.encoder.space.batch_shapes())

    def build(self, input_shape: Nest) -> None:
        """The layers are built already. Keras notes the shape, for `summary`."""

    def compute_output_shape(self, input_shape: Nest) -> tuple[None]:
        return (None,)

    def call(self, observations: Nest, state: State = None) -> Tensor:
        reads_policy = self.torso is None or self.joiner is not None
        return self.values(observations, self._policy.value.features(observations, state) if reads_policy else None)

    def values(self, observations: Nest, policy_features: Tensor) -> Tensor:
        """`call`, for a caller that has the policy's features already."""
        features = policy_features
        if self.torso is not None:
            features = modes.run(self, self.torso, self.encoder.encode(observations))
        if self.joiner is not None:
            features = self.joiner(keras.ops.concatenate([features, keras.ops.stop_gradient(policy_features)], -1))
        return keras.ops.squeeze(self.head(features), -1)
