"""Batch-normalised critics that learn a distribution of the return (Palenicek et al. 2025, arXiv:2509.25174)."""

from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from tfrl.backend import Tensor, modes
from tfrl.core import Nest
from tfrl.networks.blueprint import Blueprint
from tfrl.networks.memory import State
from tfrl.networks.torsos import Functional, features_model, hidden_widths, input_features, joined
from tfrl.policies.action_head import Proposal
from tfrl.policies.critics import ActionCritic
from tfrl.policies.policy import Policy

ATOMS, REACH = 51, 5.0
SUPPORT = np.linspace(-REACH, REACH, ATOMS, dtype="float32")


class Steps(NamedTuple):
    """The arguments of a critic."""

    observations: Nest
    actions: Nest
    state: State


class NormalizedCritic(ActionCritic):
    """Its values are the means of distributions over `SUPPORT`.

    A torso ends in the dense layers that the action enters. `readers` are whatever comes before those.
    """

    def make_torsos(self, policy: Policy, network: Blueprint | None, count: int, width: int) -> list[Functional]:
        style, readers, torsos = policy.style.value, [], []
        for _ in range(count):
            (inputs, features), action = input_features(self.encoder, network, style), keras.Input((width,))
            readers.append(features_model([*inputs, action], joined([features, action])))
            hidden = keras.Input(readers[-1].output_shape[1:])
            torsos.append(features_model(hidden, style._replace(batch_norm=True).mlp(hidden, hidden_widths(network))))
        self.readers = readers
        return torsos

    def make_head(self, values: int) -> keras.Layer:
        initializer = keras.initializers.Orthogonal(0.1)
        return keras.layers.Dense(values * ATOMS, kernel_initializer=initializer, dtype="float32")

    def logits(self, steps: Steps) -> Tensor:
        """Returns (critics, batch, atoms) for the actions, with the critics counted as `call` counts them."""
        logits = ops.stack(self._logits(self.rows(*steps)))
        if not (count := len(self.branches)):
            return logits[:, :, 0]
        taken = self.branches * self.picked(steps.actions)
        logits = ops.reshape(logits, (len(self.heads), count, -1, *logits.shape[2:]))
        return ops.reshape(ops.sum(logits * taken[..., None], axis=3), (len(self.heads) * count, -1, ATOMS))

    def lowest_probs(self, observations: Nest, proposal: Proposal, state: State, reference: Steps | None) -> Tensor:
        """Returns (batch, atoms): the distribution whose mean `lowest_expected` gives.

        Args:
            reference: The steps by whose statistics the layers are normalised, in place of the running ones. Those
                do not describe weights that are an average, and a target that used them would learn far more slowly.
        """
        rows = self.rows(observations, proposal.actions, state)
        probs = ops.softmax(ops.stack(self._logits(rows, reference and self.rows(*reference))))
        if count := len(self.branches):
            by_branch = ops.reshape(probs, (len(self.heads), count, -1, *probs.shape[2:]))
            probs = ops.sum(by_branch * self.branches[..., None], axis=1)
        lowest = probs[0]
        for index in range(1, len(self.heads)):
            lowest = ops.where((mean_of(probs[index]) < mean_of(lowest))[..., None], probs[index], lowest)
        if proposal.choice_log_probs is None:
            return lowest[:, 0]
        return ops.sum(ops.exp(proposal.choice_log_probs)[..., None] * lowest, axis=1) / count

    def run_heads(self, inputs: list[Tensor]) -> list[Tensor]:
        return [mean_of(ops.softmax(each)) for each in self._logits(inputs)]

    def _logits(self, inputs: list[Tensor], reference: list[Tensor] | None = None) -> list[Tensor]:
        """Returns each critic's (rows, values, atoms)."""
        logits = []
        for reader, torso, head in zip(self.readers, self.torsos, self.heads, strict=True):
            features = modes.run(self, reader, inputs)
            if reference is None:
                features = modes.run(self, torso, features)
            else:
                features = _normalized_like(torso, features, modes.run(self, reader, reference))
            outputs = head(features)
            logits.append(ops.reshape(outputs, (-1, outputs.shape[-1] // ATOMS, ATOMS)))
        return logits


def mean_of(probs: Tensor) -> Tensor:
    return ops.sum(probs * SUPPORT, axis=-1)


def _normalized_like(torso: Functional, features: Tensor, reference: Tensor) -> Tensor:
    """Runs a chain of layers on the features, with the batch statistics that it has on the reference."""
    both = [features, reference]
    for layer in torso.layers[1:]:
        if isinstance(layer, keras.layers.BatchNormalization):
            both = [ops.cast(each, "float32") for each in both]
            terms = *ops.moments(both[1], [0]), -1, layer.beta, layer.gamma, layer.epsilon
            both = [ops.batch_normalization(each, *terms) for each in both]
        else:
            both = [layer(each) for each in both]
    return both[0]
