"""TD7's learned embeddings of states and actions (SALE), and the policy and critics that read them."""

import keras
from keras import ops

from tfrl.backend import Tensor, modes
from tfrl.core import InputError, Nest, internal
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.encoder import Encoder
from tfrl.networks.memory import State
from tfrl.networks.torsos import Style, before_widths, features_model, joined, widths_of
from tfrl.policies.critics import ActionCritic
from tfrl.policies.policy import DeterministicPolicy, Policy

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


@keras.saving.register_keras_serializable("tfrl")
class EmbeddedPolicy(DeterministicPolicy):
    """Its torso holds the embedding of the state, so every export does too."""

    @internal
    def make_torso(self, network: Blueprint | None) -> keras.Model:
        self.embedding = build_state_embedding(self.encoder, network, self.style.value)
        self.embedding.trainable = False
        inputs, features = before_widths(self.encoder, network, self.style.value)
        features = with_embeddings(features, self.embedding(inputs), network, self.style.value)
        return features_model(inputs, features, "torso")


class EmbeddedCritic(ActionCritic):
    def make_torsos(self, policy: Policy, network: Blueprint | None, count: int, width: int) -> list[keras.Model]:
        self.embeddings = embeddings_for(policy)
        self.embeddings.trainable = False
        style, torsos = with_elu(policy.style.value), []
        for _ in range(count):
            inputs, features = before_widths(self.encoder, network, style)
            action, both = keras.Input((width,)), keras.Input((2 * self.embeddings.of_state.output_shape[-1],))
            features = with_embeddings(joined([features, action]), both, network, style)
            torsos.append(features_model([*inputs, action, both], features))
        return torsos

    def torso_inputs(self, observations: Nest, actions: Nest, state: State) -> list[Tensor]:
        both = self.embeddings.both(observations, self.action_space.flatten(actions))
        return [*super().torso_inputs(observations, actions, state), ops.concatenate(both, -1)]


def embeddings_for(policy: Policy) -> Embeddings:
    """Returns new embeddings of what a policy sees and does."""
    action_width = sum(leaf.size for leaf in policy.spaces.action.leaves)
    return Embeddings(policy.encoder, policy.constructor_options()["network"], policy.style.value, action_width)
