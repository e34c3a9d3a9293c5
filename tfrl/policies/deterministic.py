"""The head of a policy that learns one action, and explores around it."""

from typing import Any

import keras
from keras import ops

from tfrl.backend import Tensor, tfd
from tfrl.core import Leaf
from tfrl.policies import noise as noises
from tfrl.policies.gaussian_layer import output_layer
from tfrl.policies.heads import BoxHead
from tfrl.policies.rate import Rate

_NARROWEST = 1e-12
"""Keeps the density finite where there is no noise."""


class DeterministicHead(BoxHead):
    """The noise comes after the tanh, so an action at its bound still explores."""

    def __init__(self, leaf: Leaf, deviation: float) -> None:
        super().__init__(leaf, output_layer(leaf.size), leaf.size)
        self.deviation = Rate(deviation)

    @property
    def variables(self) -> list[keras.Variable]:
        return [*super().variables, self.deviation.variable]

    def distribution(self, features: Tensor, legal: Tensor | None) -> Any:
        mean = ops.tanh(self.outputs(features))
        return tfd.MultivariateNormalDiag(mean, self.deviation.variable.value * ops.ones(self.leaf.size))

    def sample(self, features: Tensor, legal: Tensor | None, noise: Tensor | None) -> Tensor:
        mean = ops.tanh(self.outputs(features))
        return mean if noise is None else mean + self.deviation.variable.value * noises.normal(noise)

    def action_log_prob(self, features: Tensor, legal: Tensor | None, noise: Tensor, sample: Tensor) -> Tensor:
        deviations = ops.maximum(self.deviation.variable.value, _NARROWEST) * self.units()[0]
        return noises.normal_log_density(noises.normal(noise)) - ops.sum(ops.log(deviations))
