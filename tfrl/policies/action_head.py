"""The head for a whole action, however it is nested."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops

from tfrl.backend import Tensor
from tfrl.core import InputError, Leaf, Nest, Space
from tfrl.networks.layers import output_layer
from tfrl.policies.distributions import Product
from tfrl.policies.gaussian import Gaussian
from tfrl.policies.heads import BernoulliHead, CategoricalHead, GaussianHead, Head, clipped


class Proposal(NamedTuple):
    """A sampled action, with what a soft actor-critic needs to know of its distribution.

    Attributes:
        actions: The samples, nested like the action space. Gradients flow through the Boxes.
        box_log_probs: The joint log-density of the sampled Boxes, or None if the action has none.
        choice_log_probs: The log-probability of every choice, sampled or not, or None if the action has none.
    """

    actions: Nest
    box_log_probs: Tensor | None
    choice_log_probs: Tensor | None

    def entropies(self) -> list[Tensor]:
        """Returns each row's estimated entropy of the Boxes and exact entropy of the choices, where each exists."""
        boxes, choices = self.box_log_probs, self.choice_log_probs
        found = [] if boxes is None else [-boxes]
        return found if choices is None else [*found, -ops.sum(ops.exp(choices) * choices, axis=-1)]


class ActionHead(keras.layers.Layer):
    """Holds one head for each leaf. They share the features, and each has its own columns of the mask and the noise."""

    def __init__(self, space: Space, parts: Sequence[Head]) -> None:
        super().__init__(name="head")
        self.space = space
        self.parts: list[Any] = list(parts)

    @classmethod
    def of(cls, space: Space, gaussian: Gaussian | None, *, per_candidate: bool = False) -> Self:
        """Returns the head that learns a distribution for each leaf."""
        if gaussian is not None and not any(leaf.kind == "Box" for leaf in space.leaves):
            raise InputError(f"gaussian is for Box actions, but action_space is {space}. Leave it out.")
        if per_candidate:
            (leaf,) = space.leaves
            return cls(space, [CategoricalHead(leaf, output_layer(1), leaf.branches[0], per_candidate=True)])
        heads = [_head(*each, gaussian or Gaussian()) for each in zip(space.leaves, space.labels, strict=True)]
        return cls(space, heads)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        for part in self.parts:
            part.build(input_shape)
        self.noise_size = sum(part.noise_size for part in self.parts)
        self.noise_steps = max(part.noise_steps for part in self.parts)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> Nest:
        return self.space.batch_shapes()

    @property
    def choice_counts(self) -> list[int]:
        """How many choices each branch of the whole action has."""
        return [count for part in self.parts for count in part.choice_counts]

    def distribution(self, features: Tensor, legal: Tensor | None) -> Any:
        parts = [part.distribution(features, mask) for part, mask, _ in self._split(legal)]
        return parts[0] if isinstance(self.space.structure, Leaf) else Product(parts, self.space)

    def sample(self, features: Tensor, legal: Tensor | None, noise: Tensor | None) -> list[Tensor]:
        """Returns the leaves of the sample that uniform noise stands for, or without noise of the likeliest one."""
        return [part.sample(features, *columns) for part, *columns in self._split(legal, noise)]

    def action_log_prob(self, features: Tensor, legal: Tensor | None, noise: Tensor, samples: list[Tensor]) -> Tensor:
        """Returns the log-probability of what `sample` gave for this noise. A Box's density is in the env's units."""
        parts = zip(self._split(legal, noise), samples, strict=True)
        return sum(part.action_log_prob(features, *columns, sample) for (part, *columns), sample in parts)

    def propose(self, features: Tensor, legal: Tensor | None, noises: Sequence[Tensor]) -> Proposal:
        """Samples an action from noise for each leaf, which is standard normal for a Box, and otherwise uniform."""
        samples, boxes, choices = [], [], []
        for (part, mask, _), noise in zip(self._split(legal), noises, strict=True):
            if part.choice_counts:
                samples.append(part.sample(features, mask, noise))
                choices.append(part.choice_log_probs(features, mask))
            else:
                sample, log_prob = part.outputs.propose(features, noise)
                samples.append(sample if part.outputs.gaussian.squash else clipped(sample))
                boxes.append(log_prob)
        choice_log_probs = ops.concatenate(choices, -1) if choices else None
        return Proposal(self.space.unflatten(samples), sum(boxes) if boxes else None, choice_log_probs)

    def summaries(self, features: Tensor, legal: Tensor | None) -> list[Tensor]:
        """Returns for each leaf the log-probabilities of its choices, or for a Box its greedy sample."""
        return [
            part.choice_log_probs(features, mask) if part.choice_counts else part.sample(features, mask, None)
            for part, mask, _ in self._split(legal)
        ]

    def most_choice_entropy(self, legal: Tensor | None) -> Tensor:
        """Returns the entropy of even odds over the legal choices: one number, or with a mask one a row."""
        counts: list[Any] = []
        for part, mask, _ in self._split(legal):
            if mask is None:
                counts += map(float, part.choice_counts)
            else:
                counts += (ops.count_nonzero(own, axis=-1) for own in _columns(mask, part.choice_counts))
        return sum(ops.log(ops.cast(count, "float32")) for count in counts)

    def ties(self, features: Tensor, legal: Tensor | None, margin: float) -> Tensor:
        """Returns (rows, elements): where two choices are so close that rounding may decide between them."""
        return ops.concatenate([part.ties(features, mask, margin) for part, mask, _ in self._split(legal)], -1)

    def to_actions(self, samples: Sequence[Tensor]) -> list[Tensor]:
        """Returns the leaves of a sample in the env's units."""
        return [part.to_action(sample) for part, sample in zip(self.parts, samples, strict=True)]

    def to_samples(self, actions: Sequence[Tensor]) -> list[Tensor]:
        """Returns the leaves of the env's actions in the units of the distribution."""
        return [part.to_sample(action) for part, action in zip(self.parts, actions, strict=True)]

    def samples_of(self, actions: Nest) -> Nest:
        """Returns `to_samples` of actions that are nested like the space, nested alike."""
        return self.space.unflatten(self.to_samples(self.space.flatten(actions)))

    def _split(self, legal: Tensor | None, noise: Tensor | None = None) -> Iterator[tuple[Any, ...]]:
        """Yields each leaf's head, with its columns of the mask and of the noise."""
        if self.parts[0].per_candidate:
            return iter([(self.parts[0], legal, noise)])
        masks = _columns(legal, [sum(leaf.branches) for leaf in self.space.leaves])
        return zip(self.parts, masks, _columns(noise, [part.noise_size for part in self.parts]), strict=True)


def _head(leaf: Leaf, label: str, gaussian: Gaussian) -> Head:
    if leaf.kind != "Box":
        return (CategoricalHead if leaf.branches else BernoulliHead)(leaf, output_layer(leaf.width), leaf.width)
    if gaussian.squash and not leaf.bounded.all():
        raise InputError(
            f"gaussian has squash=True, which needs finite bounds, but dimension {np.argmin(leaf.bounded)} of "
            f"{label} has none: {leaf}. Give the space bounds, or do not squash."
        )
    return GaussianHead(leaf, gaussian.layer(leaf.size), leaf.size)


def _columns(tensor: Tensor | None, widths: Sequence[int]) -> Iterator[Tensor | None]:
    start = 0
    for width in widths:
        yield None if tensor is None or not width else tensor[:, start : start + width]
        start += width
