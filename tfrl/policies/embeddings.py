"""TD7's learned embeddings of states and actions (SALE), and the policy and critics that read them."""

import keras
from keras import ops

from tfrl.backend import Tensor, modes
from tfrl.core import InputError, Nest, internal
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.memory import State
from tfrl.networks.torsos import Functional, Style, features_model, hidden_widths, input_features, joined
from tfrl.policies.critics import ActionCritic
from tfrl.policies.policy import DeterministicPolicy, Policy

_SMALLEST_SIZE = 1e-8


class Embeddings(keras.layers.Layer):
    """The embedding z = f(s) of what a policy sees, and g(z, a), which predicts the next observation's z.

    Attributes:
        of_state: The model f, from the encoder's outputs.
        of_pair: The model g, from z and flat actions.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__(name="embeddings", autocast=False)
        network, style = policy.constructor_options()["network"], policy.style.value._replace(activation="elu")
        self.encoder, self.of_state = policy.encoder, _state_embedding(policy, network)
        width, action_width = self.of_state.output_shape[-1], sum(leaf.size for leaf in policy.spaces.action.leaves)
        inputs = [keras.Input((width,)), keras.Input((action_width,))]
        features = style.mlp(joined(inputs), hidden_widths(network))
        self.of_pair = features_model(inputs, keras.layers.Dense(width)(features))
        self.built = True

    def state(self, observations: Nest) -> Tensor:
        """Returns z."""
        return modes.run(self, self.of_state, self.encoder.encode(observations))

    def both(self, observations: Nest, actions: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns z and g(z, a), for the leaves of some actions."""
        state = self.state(observations)
        return state, modes.run(self, self.of_pair, [state, ops.concatenate(actions, -1)])


@keras.saving.register_keras_serializable("tfrl")
class EmbeddedPolicy(DeterministicPolicy):
    """TD7's policy. Its torso holds a frozen copy of the state's embedding, so every export does too."""

    @internal
    def make_torso(self, network: Blueprint | None, style: Style) -> Functional:
        self.embedding = _state_embedding(self, network)
        self.embedding.trainable = False
        inputs, features = input_features(self.encoder, network, style)
        embedding = self.embedding(inputs)
        features = style.mlp(joined([_projected(features, network), embedding]), hidden_widths(network))
        return features_model(inputs, features, "torso")


class EmbeddedCritic(ActionCritic):
    """TD7's critics, which read a frozen copy of both embeddings beside the observation and the action."""

    def make_torsos(self, policy: Policy, network: Blueprint | None, count: int, width: int) -> list[Functional]:
        self.embeddings = Embeddings(policy)
        self.embeddings.trainable = False
        style, torsos = policy.style.value._replace(activation="elu"), []
        for _ in range(count):
            inputs, features = input_features(self.encoder, network, style)
            action, both = keras.Input((width,)), keras.Input((2 * self.embeddings.of_state.output_shape[-1],))
            features = joined([_projected(joined([features, action]), network), both])
            torsos.append(features_model([*inputs, action, both], style.mlp(features, hidden_widths(network))))
        return torsos

    def torso_inputs(self, observations: Nest, actions: Nest, state: State) -> list[Tensor]:
        both = self.embeddings.both(observations, self.action_space.flatten(actions))
        return [*super().torso_inputs(observations, actions, state), ops.concatenate(both, -1)]


class _UnitMeanSize(keras.layers.Layer):
    """Divides each row by its mean absolute value, so that an embedding can neither shrink to nothing nor grow."""

    def call(self, values: Tensor) -> Tensor:
        return values / ops.maximum(ops.mean(ops.abs(values), axis=-1, keepdims=True), _SMALLEST_SIZE)


def _state_embedding(policy: Policy, network: Blueprint | None) -> Functional:
    style = policy.style.value._replace(activation="elu")
    inputs, features = input_features(policy.encoder, network, style)
    return features_model(inputs, _projected(style.mlp(features, hidden_widths(network)), network), "embedding")


def _projected(features: keras.KerasTensor, network: Blueprint | None) -> keras.KerasTensor:
    """Brings features to the width and the scale of an embedding."""
    if not (widths := hidden_widths(network)):
        raise InputError("The network has no layers, but TD7's embeddings are as wide as the first. Give one or more.")
    return _UnitMeanSize()(keras.layers.Dense(widths[0])(features))
