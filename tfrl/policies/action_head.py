"""The head for a whole action, however it is nested."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import keras

from tfrl.backend import Tensor
from tfrl.core import InputError, Leaf, Nest, Space
from tfrl.policies.distributions import Product
from tfrl.policies.gaussian import Gaussian
from tfrl.policies.heads import BernoulliHead, CategoricalHead, GaussianHead, Head


class Proposal(NamedTuple):
    """A sampled action, with what a soft actor-critic needs of its distribution. What the action lacks is None."""

    actions: Nest
    box_log_probs: Tensor | None
    """Of the action's Boxes together. Gradients flow through these, and through the Boxes."""
    choice_log_probs: Tensor | None
    """(batch, choices): of every choice, sampled or not, with the branches end to end."""

    def entropies(self) -> list[Tensor]:
        """Returns an estimate for each row of the Boxes' entropy, if there are any, and then the choices' exact one."""
        boxes, choices = self.box_log_probs, self.choice_log_probs
        found = [] if boxes is None else [-boxes]
        return found if choices is None else [*found, -keras.ops.sum(keras.ops.exp(choices) * choices, axis=-1)]


class ActionHead(keras.layers.Layer):
    """One head for each leaf. They share the features, and each takes its own columns of the mask and the noise."""

    def __init__(self, space: Space, parts: Sequence[Head]) -> None:
        super().__init__(name="head")
        self.space = space
        self.parts = list(parts)

    @classmethod
    def of(cls, space: Space, gaussian: Gaussian | None) -> Self:
        """Returns the head that learns a distribution for each leaf."""
        if gaussian is not None and not any(leaf.kind == "Box" for leaf in space.leaves):
            raise InputError(f"gaussian is for Box actions, but action_space is {space}. Leave it out.")
        return cls(
            space, [_head(*pair, gaussian or Gaussian()) for pair in zip(space.leaves, space.labels, strict=True)]
        )

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        for part in self.parts:
            part.build(input_shape)
        self.noise_size = sum(part.noise_size for part in self.parts)
        self.noise_steps = max(part.noise_steps for part in self.parts)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> Nest:
        return self.space.batch_shapes()

    def distribution(self, features: Tensor, legal: Tensor | None) -> Any:
        parts = [part.distribution(features, mask) for part, mask in zip(self.parts, self._masks(legal), strict=True)]
        return parts[0] if isinstance(self.space.structure, Leaf) else Product(parts, self.space)

    def sample(self, features: Tensor, legal: Tensor | None, noise: Tensor | None) -> list[Tensor]:
        """Returns the leaves of the sample that uniform noise stands for, or without noise of the likeliest one."""
        noises = _columns(noise, [part.noise_size for part in self.parts])
        return [part.sample(features, *own) for part, *own in zip(self.parts, self._masks(legal), noises, strict=True)]

    def action_log_prob(self, features: Tensor, legal: Tensor | None, noise: Tensor, samples: list[Tensor]) -> Tensor:
        """Returns that of what `sample` gave for this noise. A Box's is a density in the env's units."""
        own = zip(self._masks(legal), _columns(noise, [part.noise_size for part in self.parts]), samples, strict=True)
        return sum(part.action_log_prob(features, *each) for part, each in zip(self.parts, own, strict=True))

    def propose(self, features: Tensor, legal: Tensor | None, noises: Sequence[Tensor]) -> Proposal:
        """Takes noise for each leaf: for a Box a standard normal number a dimension, and otherwise `sample`'s."""
        samples, boxes, choices = [], [], []
        for part, mask, noise in zip(self.parts, self._masks(legal), noises, strict=True):
            if part.choice_counts:
                samples.append(part.sample(features, mask, noise))
                choices.append(part.choice_log_probs(features, mask))
            else:
                sample, log_prob = part.outputs.sample_with_log_prob(features, noise)
                samples.append(sample)
                boxes.append(log_prob)
        return Proposal(
            self.space.unflatten(samples),
            sum(boxes) if boxes else None,
            keras.ops.concatenate(choices, -1) if choices else None,
        )

    @property
    def choice_counts(self) -> list[int]:
        return [count for part in self.parts for count in part.choice_counts]

    def most_choice_entropy(self, legal: Tensor | None) -> Tensor:
        """Returns the entropy of even odds over the legal choices: one number, or with a mask one a row."""
        counts: list[Any] = []
        for part, mask in zip(self.parts, self._masks(legal), strict=True):
            if mask is None:
                counts += map(float, part.choice_counts)
            else:
                counts += (keras.ops.count_nonzero(own, axis=-1) for own in _columns(mask, part.choice_counts))
        return sum(keras.ops.log(keras.ops.cast(count, "float32")) for count in counts)

    def ties(self, features: Tensor, legal: Tensor | None, margin: float) -> Tensor:
        parts = zip(self.parts, self._masks(legal), strict=True)
        return keras.ops.concatenate([part.ties(features, mask, margin) for part, mask in parts], -1)

    def to_actions(self, samples: Sequence[Tensor]) -> list[Tensor]:
        """Returns the leaves of a sample in the env's units."""
        return [part.to_action(sample) for part, sample in zip(self.parts, samples, strict=True)]

    def to_samples(self, actions: Sequence[Tensor]) -> list[Tensor]:
        """Returns the leaves of the env's actions in the units of the distribution."""
        return [part.to_sample(action) for part, action in zip(self.parts, actions, strict=True)]

    def to_targets(self, actions: Sequence[Tensor]) -> list[Tensor]:
        """`to_samples` for actions whose likelihood is to be raised."""
        return [part.to_target(action) for part, action in zip(self.parts, actions, strict=True)]

    def encode(self, samples: Sequence[Tensor]) -> list[Tensor]:
        """Returns the leaves of a sample as flat floats, with choices one-hot."""
        return [part.encode(sample) for part, sample in zip(self.parts, samples, strict=True)]

    def _masks(self, legal: Tensor | None) -> Iterator[Tensor | None]:
        return _columns(legal, [sum(leaf.branches) for leaf in self.space.leaves])


def _head(leaf: Leaf, label: str, gaussian: Gaussian) -> Head:
    if leaf.kind == "Box":
        return GaussianHead(leaf, label, gaussian)
    return CategoricalHead(leaf) if leaf.branches else BernoulliHead(leaf)


def _columns(tensor: Tensor | None, widths: Sequence[int]) -> Iterator[Tensor | None]:
    start = 0
    for width in widths:
        yield None if tensor is None or not width else tensor[:, start : start + width]
        start += width
