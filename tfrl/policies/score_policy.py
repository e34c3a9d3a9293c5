"""The policy of a bandit, which acts on the reward that it expects from each choice."""

from typing import Any

import keras
from keras import ops

from tfrl.backend import Tensor
from tfrl.core import Nest, Spaces, internal
from tfrl.networks.layers import output_layer
from tfrl.networks.normalizers import Moments
from tfrl.policies.action_head import ActionHead
from tfrl.policies.distributions import gumbel
from tfrl.policies.heads import CategoricalHead
from tfrl.policies.policy import Policy

_SHARPNESS, _OPTIMISM, _PRIOR = 100.0, 1.5, 0.1
_FORGETTING = 0.98
"""What remains of the mean squares of a choice's features after each further row of it."""
_LEAST_ERROR, _LEAST_PROBABILITY = 1e-2, 1e-30


class ScoreHead(CategoricalHead):
    """Samples by inverse gap weighting (SquareCB, Foster and Rakhlin 2020, arXiv:2002.04926).

    Of K legal choices, each but the best has the probability 1 / (K + g × its gap to the best), and the best has the
    rest. The factor g grows with the root of the decisions so far over the scores' squared error, so it has no unit.
    The gaps are between optimistic scores, as in LinUCB on the last layer's features with a diagonal covariance.

    Attributes:
        rewards: Their count, mean and variance. The network's scores are standardised by those.
        error: The squared error of such scores on rewards that they had not learned from.
        uses: How often each choice has been taken. All candidates count as one choice.
        squares: For each choice, the mean square of each feature where it was taken.
    """

    def __init__(self, spaces: Spaces, exploration: float) -> None:
        leaf, per_candidate = spaces.action.structure, spaces.candidates is not None
        choices = 1 if per_candidate else leaf.branches[0]
        super().__init__(leaf, output_layer(choices), leaf.branches[0], exploration, per_candidate=per_candidate)
        self._choices = choices
        self.rewards = Moments((), "rewards")
        self.rewards.built = True
        self.error = self.add_weight(shape=(), initializer="ones", trainable=False, autocast=False, name="error")

    def build(self, input_shape: tuple[Any, ...]) -> None:
        super().build(input_shape)
        choices, options = self._choices, {"initializer": "zeros", "trainable": False, "autocast": False}
        self.uses = self.add_weight(shape=(choices,), name="uses", **options)
        self.squares = self.add_weight(shape=(input_shape[-1], choices), name="squares", **options)

    def note_features(self, features: Tensor, choices: Tensor) -> None:
        """Moves `squares` towards those of some decisions."""
        taken = ops.one_hot(choices, self._choices)
        counts, squares = ops.sum(taken, axis=0), self._squared(features)
        means = ops.matmul(ops.transpose(squares), taken) / ops.maximum(counts, 1.0)
        self.squares.assign_add((1 - _FORGETTING**counts) * (means - self.squares))

    def _squared(self, features: Tensor) -> Tensor:
        width = features.shape[-1]
        return ops.square(ops.reshape(features, (-1, width))) / width

    def _uncertainty(self, features: Tensor) -> Tensor:
        """Returns the deviation of each score, in deviations of a reward's noise. The last term is the bias's."""
        variances = ops.matmul(self._squared(features), 1 / (_PRIOR + self.uses * self.squares))
        deviations = ops.sqrt(variances + 1 / (4 * _PRIOR + self.uses))
        return ops.reshape(deviations, (-1, ops.shape(features)[1])) if self.per_candidate else deviations

    @property
    def deviation(self) -> Tensor:
        return ops.sqrt(ops.where(self.rewards.variance > 0, self.rewards.variance.value, 1.0))

    def logits(self, features: Tensor, legal: Tensor | None) -> Tensor:
        noise = ops.sqrt(ops.maximum(self.error.value, _LEAST_ERROR))
        optimism = _OPTIMISM * ops.minimum(self.exploration, 1.0)  # More would keep the choices from ever evening out.
        scores = self.scores(features) + optimism * noise * self._uncertainty(features)
        lowest = ops.min(scores, axis=-1, keepdims=True)
        legal = scores >= lowest if legal is None else legal
        allowed, best = ops.cast(legal, "float32"), ops.max(ops.where(legal, scores, lowest), axis=-1, keepdims=True)
        is_best, gaps = allowed * ops.where(scores >= best, 1.0, 0.0), ops.maximum(best - scores, 0.0)
        factor = _SHARPNESS * ops.sqrt(self.rewards.count + 1) / noise
        count = ops.maximum(ops.sum(allowed, axis=-1, keepdims=True), 1.0)
        others = (allowed - is_best) / (count + gaps * (factor / self.exploration))
        shares = is_best / ops.maximum(ops.sum(is_best, axis=-1, keepdims=True), 1.0)
        probs = others + shares * (1 - ops.sum(others, axis=-1, keepdims=True))
        return ops.log(ops.maximum(probs, _LEAST_PROBABILITY))

    def sample(self, features: Tensor, legal: Tensor | None, noise: Tensor | None) -> Tensor:
        return self.best(
            self.scores(features) if noise is None else self.logits(features, legal) + gumbel(noise), legal
        )


@keras.saving.register_keras_serializable("tfrl")
class ScorePolicy(Policy):
    """Takes the legal choice with the highest score. Its samples try the others, and the close ones more often."""

    exploration_option = "exploration"
    gives_scores = True

    def __init__(self, spaces: Spaces, *, exploration: float, **options: Any) -> None:
        head = ActionHead(spaces.action, [ScoreHead(spaces, exploration)])
        super().__init__(spaces, head, exploration=exploration, **options)

    @property
    def scorer(self) -> ScoreHead:
        return self.head.parts[0]

    def standard_scores(self, observations: Nest) -> Tensor:
        """Returns (batch, choices): the expected rewards, in deviations from the mean of all rewards."""
        return self.scorer.scores(self.features(observations))

    @internal
    def expected_rewards(self, observations: Nest) -> Tensor:
        return self.standard_scores(observations) * self.scorer.deviation + self.scorer.rewards.mean
