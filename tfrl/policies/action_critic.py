"""The model of a continuous action's value."""

import keras
from keras import ops

from tfrl.backend import Tensor
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.torsos import build_action_torso
from tfrl.policies.policy import Policy
from tfrl.spaces import Nest


class ActionCritic(keras.Model):
    """Independent critics. From observations, and actions where the bounds are ±1, to (critics, batch) values."""

    def __init__(self, policy: Policy, network: Blueprint | None, activation: str, count: int) -> None:
        super().__init__(name="critic", autocast=False)
        self.encoder, self._action_space = policy.encoder, policy.spaces.action
        width = sum(leaf.size for leaf in self._action_space.leaves)
        self.torsos = [build_action_torso(self.encoder, network, activation, width) for _ in range(count)]
        self.heads = [keras.layers.Dense(1, dtype="float32") for _ in range(count)]
        for torso, head in zip(self.torsos, self.heads, strict=True):
            head.build(torso.output_shape)
        self.build(self.encoder.space.batch_shapes())

    def build(self, input_shape: Nest) -> None:
        """The layers are built already. Keras notes the shape, for `summary`."""

    def compute_output_shape(self, input_shape: Nest) -> tuple[int, None]:
        return len(self.heads), None

    def call(self, observations: Nest, actions: Nest) -> Tensor:
        inputs = [*self.encoder.encode(observations), ops.concatenate(self._action_space.flatten(actions), -1)]
        return ops.stack([head(torso(inputs))[:, 0] for torso, head in zip(self.torsos, self.heads, strict=True)])
