"""The networks of TD7's learned embeddings of states and actions (SALE)."""

import keras
from keras import ops

from tfrl.backend import Tensor, modes
from tfrl.core import InputError, Nest
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.encoder import Encoder
from tfrl.networks.torsos import Style, before_widths, features_model, joined, widths_of

_SMALLEST_SIZE = 1e-8


class _UnitMeanSize(keras.layers.Layer):
    """Divides each row by its mean absolute value, so that an embedding can neither shrink to nothing nor grow."""

    def call(self, values: Tensor) -> Tensor:
        return values / ops.maximum(ops.mean(ops.abs(values), axis=-1, keepdims=True), _SMALLEST_SIZE)


class Embeddings(keras.layers.Layer):
    """z = f(s), and g(z, a), which predicts the next observation's z.

    Attributes:
        of_state: The model f, from the encoder's outputs.
        of_pair: The model g, from z and flat actions.
    """

    def __init__(self, encoder: Encoder, network: Blueprint | None, style: Style, action_width: int) -> None:
        super().__init__(name="embeddings", autocast=False)
        self.encoder, self.of_state = encoder, build_state_embedding(encoder, network, style)
        inputs = [keras.Input((width,)) for width in (embedding_width(network), action_width)]
        features = with_elu(style).mlp(joined(inputs), widths_of(network))
        self.of_pair = features_model(inputs, keras.layers.Dense(embedding_width(network))(features))
        self.built = True

    def state(self, observations: Nest) -> Tensor:
        return modes.run(self, self.of_state, self.encoder.encode(observations))

    def both(self, observations: Nest, actions: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns z and g(z, a), for the leaves of some actions."""
        state = self.state(observations)
        return state, modes.run(self, self.of_pair, [state, ops.concatenate(actions, -1)])


def embedding_width(network: Blueprint | None) -> int:
    if not (widths := widths_of(network)):
        raise InputError("The network has no layers, but TD7's embeddings are as wide as the first. Give one or more.")
    return widths[0]


def with_elu(style: Style) -> Style:
    return style._replace(activation="elu")


def build_state_embedding(encoder: Encoder, network: Blueprint | None, style: Style) -> keras.Model:
    inputs, features = before_widths(encoder, network, with_elu(style))
    return features_model(inputs, _projected(with_elu(style).mlp(features, widths_of(network)), network), "embedding")


def with_embeddings(
    features: keras.KerasTensor, embeddings: keras.KerasTensor, network: Blueprint | None, style: Style
) -> keras.KerasTensor:
    """Brings features to the scale of the embeddings, and takes both through the network's widths."""
    return style.mlp(joined([_projected(features, network), embeddings]), widths_of(network))


def _projected(features: keras.KerasTensor, network: Blueprint | None) -> keras.KerasTensor:
    return _UnitMeanSize()(keras.layers.Dense(embedding_width(network))(features))
