"""The heads of a policy, each of which maps features to one leaf of the action."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor, tfd
from tfrl.backend.variables import Untracked
from tfrl.core import Leaf
from tfrl.networks.candidates import on_rows
from tfrl.ops import one_hot
from tfrl.policies.distributions import gumbel, normal_log_density, normal_quantiles
from tfrl.policies.gaussian import GaussianLayer

ILLEGAL = -1e9
"""The logit of an illegal choice. Minus infinity would make entropies and gradients NaN."""
_SMALLEST_DEVIATION = 1e-12
"""Keeps a deterministic policy's density finite where it has no noise."""


class Head(keras.layers.Layer):
    """Maps features to one leaf of the action. `legal` and `noise` are this leaf's own columns, or None.

    Attributes:
        noise_size: How many uniform numbers one sample takes.
        noise_steps: For how many steps the same noise is meant.
        per_candidate: Whether the features have a row for each choice. There may then be any number of choices.
        scheduled: A list of the variable of `exploration`, if there is one. It is hidden from Keras's weights, so that
            it is not saved, imported or rewound.
    """

    def __init__(
        self,
        leaf: Leaf,
        outputs: keras.Layer,
        noise_size: int,
        exploration: float | None = None,
        *,
        per_candidate: bool = False,
    ) -> None:
        super().__init__()
        self.leaf, self.outputs, self.per_candidate = leaf, outputs, per_candidate
        self.noise_size, self.noise_steps = noise_size, 1
        amounts = [] if exploration is None else [np.float32(exploration)]
        self.scheduled = Untracked([keras.Variable(each, trainable=False, autocast=False) for each in amounts])

    @property
    def exploration(self) -> Tensor:
        """The amount of exploration that the agent has set: epsilon, or the deviation of a deterministic policy."""
        return self.scheduled.value[0].value

    @property
    def variables(self) -> list[keras.Variable]:
        return [*super().variables, *self.scheduled.value]

    @property
    def choice_counts(self) -> list[int]:
        """How many choices each branch has. A flag is a branch of two, and a Box has none."""
        return [2] * self.leaf.size if self.leaf.kind == "MultiBinary" else self.leaf.branches

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.outputs.build(input_shape)

    def distribution(self, features: Tensor, legal: Tensor | None) -> Any:
        """Returns the TFP distribution of samples."""
        raise NotImplementedError

    def sample(self, features: Tensor, legal: Tensor | None, noise: Tensor | None) -> Tensor:
        """Returns the sample that uniform noise stands for, or without noise the likeliest one."""
        raise NotImplementedError

    def action_log_prob(self, features: Tensor, legal: Tensor | None, noise: Tensor, sample: Tensor) -> Tensor:
        """Returns the log-probability of the sample that this noise gave, with ops that TFLite has built in."""
        log_probs = self.choice_log_probs(features, legal)
        return ops.sum(log_probs * self.picked_among(sample, log_probs), axis=-1)

    def choice_log_probs(self, features: Tensor, legal: Tensor | None) -> Tensor:
        """Returns the log-probability of every choice, with the branches end to end."""
        raise NotImplementedError

    def picked(self, sample: Tensor) -> Tensor:
        """Returns a sample of choices one-hot, laid out like `choice_log_probs`."""
        return self.encode(sample)

    def picked_among(self, sample: Tensor, scores: Tensor) -> Tensor:
        """Returns `picked` for as many choices as there are scores."""
        if not self.per_candidate:
            return self.picked(sample)
        return ops.where(ops.equal(sample[:, None], ops.arange(ops.shape(scores)[1], dtype="int32")), 1.0, 0.0)

    def ties(self, features: Tensor, legal: Tensor | None, margin: float) -> Tensor:
        """Returns (rows, elements): where the best two scores are within the share `margin` of all scores' range."""
        return ops.zeros((features.shape[0], self.leaf.size), "bool")

    def to_action(self, sample: Tensor) -> Tensor:
        """Returns a sample in the env's units."""
        return sample

    def to_sample(self, action: Tensor) -> Tensor:
        """Returns an action in the units of the distribution. It undoes `to_action`, but for clipping and rounding."""
        return action

    def encode(self, sample: Tensor) -> Tensor:
        """Returns a sample as a network's input."""
        return ops.reshape(ops.cast(sample, "float32"), (-1, self.leaf.size))

    def shaped(self, flat: Tensor, *more: int) -> Tensor:
        return ops.reshape(flat, (-1, *self.leaf.shape, *more))


class CategoricalHead(Head):
    """The head of a Discrete or MultiDiscrete leaf, with a Categorical for each branch. Samples count from 0."""

    def distribution(self, features: Tensor, legal: Tensor | None) -> Any:
        logits = self._by_branch(self.logits(features, legal), legal, ILLEGAL)
        branches = tfd.Categorical(logits=self.shaped(logits, logits.shape[-1]))
        return tfd.Independent(branches, len(self.leaf.shape)) if self.leaf.shape else branches

    def sample(self, features: Tensor, legal: Tensor | None, noise: Tensor | None) -> Tensor:
        # Masked after the noise, so that nothing can lift an illegal choice.
        return self.best(self.choice_scores(features, noise), legal)

    def choice_log_probs(self, features: Tensor, legal: Tensor | None) -> Tensor:
        padded = ops.log_softmax(self._by_branch(self.logits(features, legal), legal, ILLEGAL))
        if self.per_candidate:
            return ops.squeeze(padded, 1)
        return ops.concatenate([padded[:, branch, :count] for branch, count in enumerate(self.leaf.branches)], -1)

    def scores(self, features: Tensor) -> Tensor:
        """Returns the network's number for each choice."""
        return ops.squeeze(on_rows(self.outputs, features), -1) if self.per_candidate else self.outputs(features)

    def logits(self, features: Tensor, legal: Tensor | None) -> Tensor:
        return self.scores(features)

    def best(self, scores: Tensor, legal: Tensor | None) -> Tensor:
        """Returns each branch's legal choice with the highest score."""
        lowest = ops.min(scores, axis=-1, keepdims=True)  # A huge constant would ruin int8's range.
        return self.shaped(backend.argmax(self._by_branch(scores, legal, lowest - ops.abs(lowest) - 1)))

    def ties(self, features: Tensor, legal: Tensor | None, margin: float) -> Tensor:
        scores = self.choice_scores(features, None)
        return self.near_best(scores, legal, margin * (ops.max(scores) - ops.min(scores)))

    def near_best(self, scores: Tensor, legal: Tensor | None, slack: Tensor) -> Tensor:
        """Returns for each branch whether a second legal choice scores within `slack` of the best."""
        scores = self._by_branch(scores, legal, -np.inf)
        near = scores >= ops.max(scores, axis=-1, keepdims=True) - slack
        return ops.sum(ops.cast(near, "int32"), axis=-1) > 1

    def to_action(self, sample: Tensor) -> Tensor:
        return self._shifted(sample, self.leaf.low.astype("int32"))

    def to_sample(self, action: Tensor) -> Tensor:
        return self._shifted(action, -self.leaf.low.astype("int32"))

    def encode(self, sample: Tensor) -> Tensor:
        return one_hot(self.to_action(sample), self.leaf)

    def _shifted(self, choices: Tensor, shift: np.ndarray) -> Tensor:
        return self.shaped(ops.reshape(choices, (-1, self.leaf.size)) + shift.ravel()) if shift.any() else choices

    def choice_scores(self, features: Tensor, noise: Tensor | None) -> Tensor:
        """Returns a score for each choice, of which a sample takes the highest."""
        return self.scores(features) if noise is None else self.scores(features) + gumbel(noise)

    def _by_branch(self, scores: Tensor, legal: Tensor | None, filler: Tensor) -> Tensor:
        """Returns (batch, branches, choices), with `filler` for illegal choices and those that a short branch lacks."""
        if legal is not None:
            scores = ops.where(legal, scores, filler)
        if self.per_candidate:
            return ops.expand_dims(scores, 1)
        counts = np.array(self.leaf.branches)[:, None]
        if counts.min() < counts.max():
            choice = np.arange(counts.max())
            columns = np.cumsum(counts)[:, None] - counts + np.minimum(choice, counts - 1)
            padded = backend.take(scores, columns.ravel().astype("int32"), axis=1)
            scores = ops.where((choice < counts).reshape(1, -1), padded, filler)
        return ops.reshape(scores, (-1, len(counts), int(counts.max())))


class BernoulliHead(Head):
    """The head of a MultiBinary leaf, with a Bernoulli for each flag."""

    def distribution(self, features: Tensor, legal: Tensor | None) -> Any:
        return tfd.Independent(tfd.Bernoulli(logits=self.shaped(self.outputs(features))), len(self.leaf.shape))

    def sample(self, features: Tensor, legal: Tensor | None, noise: Tensor | None) -> Tensor:
        logits = self.outputs(features)
        return self.shaped(ops.cast(logits > 0 if noise is None else noise < ops.sigmoid(logits), "int32"))

    def choice_log_probs(self, features: Tensor, legal: Tensor | None) -> Tensor:
        logits = self.outputs(features)
        return ops.reshape(ops.log_softmax(ops.stack([-logits, logits], axis=-1) / 2), (-1, 2 * self.leaf.size))

    def picked(self, sample: Tensor) -> Tensor:
        flags = self.encode(sample)
        return ops.reshape(ops.stack([1 - flags, flags], axis=-1), (-1, 2 * self.leaf.size))

    def ties(self, features: Tensor, legal: Tensor | None, margin: float) -> Tensor:
        logits = self.outputs(features)
        return ops.abs(logits) < margin * (ops.max(logits) - ops.min(logits))


class BoxHead(Head):
    """The base of the heads of a Box. Samples are flat, in units where finite bounds are ±1."""

    def to_action(self, sample: Tensor) -> Tensor:
        leaf = self.leaf
        scale, middle = self.units()
        action = sample * scale + middle
        if leaf.dtype.kind != "f":
            action = ops.round(action)
        action = ops.minimum(ops.maximum(action, -_float32_below(-leaf.low.astype(object))), _float32_below(leaf.high))
        return self.shaped(ops.cast(action, leaf.tensor_dtype))

    def to_sample(self, action: Tensor) -> Tensor:
        scale, middle = self.units()
        return (ops.reshape(ops.cast(action, "float32"), (-1, self.leaf.size)) - middle) / scale

    def units(self) -> tuple[Any, Any]:
        """Returns the scale and the shift from ±1 to the bounds."""
        leaf = self.leaf
        low, high = (bound.astype("float64").ravel() for bound in (leaf.low, leaf.high))
        start, end = np.where(leaf.bounded.ravel(), low, -1.0), np.where(leaf.bounded.ravel(), high, 1.0)
        # Equal bounds are left to the clip: the converter would fold a product with 0 into a constant with no batch.
        return np.float32(np.where(start < end, (end - start) / 2, 1)), np.float32((end + start) / 2)


class GaussianHead(BoxHead):
    """The head of a Box whose `outputs` are a `GaussianLayer`."""

    outputs: GaussianLayer

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        super().build(input_shape)
        self.noise_size, self.noise_steps = self.outputs.noise_size, self.outputs.gaussian.sde_steps or 1

    def distribution(self, features: Tensor, legal: Tensor | None) -> Any:
        return self.outputs.distribution(features)

    def sample(self, features: Tensor, legal: Tensor | None, noise: Tensor | None) -> Tensor:
        return self.outputs.sample(features, None if noise is None else normal_quantiles(noise))

    def action_log_prob(self, features: Tensor, legal: Tensor | None, noise: Tensor, sample: Tensor) -> Tensor:
        return self.outputs.log_density_at(features, normal_quantiles(noise)) - np.log(self.units()[0]).sum()


class DeterministicHead(BoxHead):
    """The head of a Box that learns one action. Its noise comes after the tanh, so an action at its bound explores."""

    def __init__(self, leaf: Leaf, outputs: keras.Layer, exploration: float, *, squash: bool) -> None:
        super().__init__(leaf, outputs, leaf.size, exploration)
        self.squash = squash

    def distribution(self, features: Tensor, legal: Tensor | None) -> Any:
        mean = self.sample(features, legal, None)
        mean = mean if self.squash else clipped(mean)
        return tfd.MultivariateNormalDiag(mean, self.exploration * ops.ones(self.leaf.size))

    def sample(self, features: Tensor, legal: Tensor | None, noise: Tensor | None) -> Tensor:
        mean = ops.tanh(self.outputs(features)) if self.squash else self.outputs(features)
        return mean if noise is None else mean + self.exploration * normal_quantiles(noise)

    def action_log_prob(self, features: Tensor, legal: Tensor | None, noise: Tensor, sample: Tensor) -> Tensor:
        deviations = ops.maximum(self.exploration, _SMALLEST_DEVIATION) * self.units()[0]
        return normal_log_density(normal_quantiles(noise)) - ops.sum(ops.log(deviations))


def clipped(sample: Tensor) -> Tensor:
    """Clips to ±1 as the env will, but lets the gradient pass, so that an action beyond its bound can come back."""
    return sample + ops.stop_gradient(ops.clip(sample, -1, 1) - sample)


def _float32_below(bound: np.ndarray) -> np.ndarray:
    """Returns the nearest finite float32s that are not above a bound. Python's own numbers compare exactly."""
    exact, largest = np.ravel(bound).astype(object), float(np.finfo("float32").max)
    nearest = np.clip(exact.astype("float64"), -largest, largest).astype("float32")
    return np.where(nearest.astype(object) > exact, np.nextafter(nearest, np.float32(-largest)), nearest)
