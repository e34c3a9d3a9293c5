"""The model of a state's value."""

import keras

from tfrl.backend import Tensor
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.encoder import Encoder
from tfrl.networks.torsos import build_torso
from tfrl.spaces import Nest


class Critic(keras.Model):
    """From a batch of observations to one value each, in the units of the rewards that it learns from."""

    def __init__(self, encoder: Encoder, network: Blueprint | None) -> None:
        super().__init__(name="critic", autocast=False)
        self.encoder = encoder
        self.torso = build_torso(encoder, network, "tanh")
        self.head = keras.layers.Dense(1, kernel_initializer="orthogonal", name="head", dtype="float32")
        self.head.build(self.torso.output_shape)
        self.build(encoder.space.batch_shapes())

    def build(self, input_shape: Nest) -> None:
        """The layers are built already. Keras notes the shape, for `summary`."""

    def compute_output_shape(self, input_shape: Nest) -> tuple[None]:
        return (None,)

    def call(self, observations: Nest) -> Tensor:
        return keras.ops.squeeze(self.head(self.torso(self.encoder.encode(observations))), -1)
