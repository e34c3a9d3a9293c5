"""The model of a state's value that shares nothing with the policy."""

import keras

from tfrl.backend import Tensor, modes
from tfrl.core import Nest, Spaces
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.memory import Memory, State
from tfrl.networks.torsos import build_torso
from tfrl.policies.policy import Policy


class StateCritic(keras.Model):
    """From a batch of observations to one value each. Any memory is its own, and starts each burn-in from zeros."""

    def __init__(self, policy: Policy, spaces: Spaces, network: Blueprint | None, memory: Blueprint | None) -> None:
        super().__init__(name="baseline", autocast=False)
        self.encoder = policy.encoder_for(spaces)
        self.torso = build_torso(self.encoder, network, policy.style.value)
        self.memory = None if memory is None else Memory(memory, self.torso.output_shape, uses_stored_states=False)
        self.head = keras.layers.Dense(1, dtype="float32")
        self.head.build((None, self.torso.output_shape[-1] + (0 if self.memory is None else self.memory.width)))
        self.build(self.encoder.space.batch_shapes())

    def build(self, input_shape: Nest) -> None:
        """The layers are built already. Keras notes the shape, for `summary`."""

    def compute_output_shape(self, input_shape: Nest) -> tuple[None]:
        return (None,)

    def call(self, observations: Nest, state: State = None) -> Tensor:
        features = self._embed(observations)
        if self.memory is not None:
            features = keras.ops.concatenate([features, self.memory.advance(features, state, self._embed)[0]], -1)
        return keras.ops.squeeze(self.head(features), -1)

    def _embed(self, observations: Nest) -> Tensor:
        return modes.run(self, self.torso, self.encoder.encode(observations))
