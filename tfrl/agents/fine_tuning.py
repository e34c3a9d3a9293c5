"""Keeping a policy that works from being ruined as a new agent starts to learn."""

import keras
from keras import ops

from tfrl.backend import Tensor
from tfrl.backend.batch import Batch
from tfrl.backend.variables import Untracked
from tfrl.networks.normalizers import Standardizer
from tfrl.policies import Policy
from tfrl.policies.heads import GaussianHead
from tfrl.policies.target import Lagging
from tfrl.settings import Setting

STRIDE = 0.05
"""A small change of an action whose bounds are ±1, which is about the size of the exploration in fine-tuning."""
LEAST_DEVIATION = 0.033
"""What SAC's exploration starts from at least, and aims at."""
_SETTLED_COUNT = 1000
_STIFFNESS = 4.0
"""How many strides' worth of value a distance of one stride must gain, on the margin."""
_FOLLOWING = 0.004
"""The share of the way to the policy that the anchor moves with each of the policy's steps."""


fine_tuning = Setting(False, "Goes on carefully from a policy that works. With `policy=` it is True.")


def widen(policy: Policy, least_deviation: float) -> None:
    """Gives Gaussians some noise. The clone of a controller has hardly any, and could not find a better action."""
    for part in policy.head.parts:
        if isinstance(part, GaussianHead):
            part.outputs.widen(least_deviation)


def unless_settled(normalizer: Standardizer, moments: list[Tensor]) -> list[Tensor]:
    """Empties the moments if a policy came with its statistics, since its actions would drift with those."""
    count, *others = moments
    return [ops.where(normalizer.count.value < _SETTLED_COUNT, count, 0.0), *others]


class Anchor(keras.layers.Layer):
    """A copy of the policy that follows it slowly. A penalty on the distance between them bounds the policy's speed."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(name="anchor", autocast=False)
        self._policy, self.lagging, self.built = Untracked(policy), Lagging(policy), True

    def copy(self) -> None:
        self.lagging.copy()

    def follow(self, speed: float) -> None:
        self.lagging.follow(None, speed * _FOLLOWING)

    def distance(self, batch: Batch) -> Tensor:
        """Returns half the squared distance of the Boxes in strides, plus the KL divergence of the choices."""
        with self.lagging.applied():
            anchored = self._outputs(batch)
        total, parts = 0.0, self._policy.value.head.parts
        for part, own, old in zip(parts, self._outputs(batch), map(ops.stop_gradient, anchored), strict=True):
            if part.choice_counts:
                terms = ops.exp(own) * (own - old)
            else:  # The clip also brings back an action that the critics have pushed beyond its bounds.
                terms = ops.square((own - ops.clip(old, -1, 1)) / STRIDE) / 2
            total += ops.mean(ops.sum(terms, axis=-1))
        return _STIFFNESS * total

    def _outputs(self, batch: Batch) -> list[Tensor]:
        policy = self._policy.value
        return policy.head.summaries(policy.features(batch.observations, batch.state), policy.legal(batch.observations))
