"""TD7's policy and critics, which read frozen copies of its embeddings beside their own inputs."""

import keras
from keras import ops

from tfrl.backend import Tensor
from tfrl.core import Nest, internal
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.embeddings import Embeddings, build_state_embedding, with_elu, with_embeddings
from tfrl.networks.memory import State
from tfrl.networks.torsos import before_widths, features_model, joined
from tfrl.policies.action_critic import ActionCritic
from tfrl.policies.deterministic_policy import DeterministicPolicy
from tfrl.policies.policy import Policy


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
