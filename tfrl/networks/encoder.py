"""From observations as the env gives them to what a torso takes."""

import math

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor
from tfrl.networks.normalizers import Standardizer
from tfrl.spaces import Leaf, Nest, Space, Spaces
from tfrl.spaces.mask import KEY as MASK_KEY


class Encoder(keras.layers.Layer):
    """Makes each leaf float32: images in [0, 1] with the channels last, choices one-hot, other Boxes normalised.

    Attributes:
        seen: The observation space without the action mask, unless that is all there is.
        normalizer: The statistics of all Boxes but images, flat and end to end.
    """

    def __init__(self, spaces: Spaces, *, normalize: bool) -> None:
        super().__init__(name="encoder", dtype="float32", autocast=False)
        self.space = self.seen = spaces.observation
        if spaces.mask and len(self.space.leaves) > 1:
            self.seen = Space(self.space.name, {k: part for k, part in self.space.structure.items() if k != MASK_KEY})
        self.normalizer = None
        if normalize and (size := sum(leaf.size for leaf in self.seen.leaves if _is_measurement(leaf))):
            self.normalizer = Standardizer((size,), "normalizer")
            self.normalizer.build((None, size))
        self.build([(None, *leaf.shape) for leaf in self.seen.leaves])

    def build(self, input_shape: Nest) -> None:
        """The normaliser is built already. Keras notes the shape, for `summary`."""

    def encode(self, observations: Nest) -> list[Tensor]:
        """Returns one tensor for each leaf of `seen`."""
        parts = zip(self.seen.leaves, self.seen.flatten(observations), strict=True)
        return self([ops.cast(part, leaf.tensor_dtype) for leaf, part in parts])

    def call(self, parts: list[Tensor]) -> list[Tensor]:
        normalized = None if self.normalizer is None else self.normalizer(self._measurements(parts))
        encoded, start = [], 0
        for leaf, part in zip(self.seen.leaves, parts, strict=True):
            if leaf.image_axes:
                part = ops.cast(_channels_last(part, leaf.image_axes), "float32") / 255
            elif leaf.branches:
                part = _one_hot(part, leaf)
            elif normalized is not None and _is_measurement(leaf):
                part, start = normalized[:, start : start + leaf.size], start + leaf.size
            encoded.append(ops.reshape(ops.cast(part, "float32"), (-1, *_encoded_shape(leaf))))
        return encoded

    def update(self, observations: Nest) -> None:
        """Adds a batch to the running statistics."""
        if self.normalizer is not None:
            self.normalizer.update(self._measurements(self.seen.flatten(observations)))

    def compute_output_shape(self, input_shape: Nest = None) -> list[tuple[int | None, ...]]:
        return [(None, *_encoded_shape(leaf)) for leaf in self.seen.leaves]

    def _measurements(self, parts: list[Tensor]) -> Tensor:
        chosen = [(leaf, part) for leaf, part in zip(self.seen.leaves, parts, strict=True) if _is_measurement(leaf)]
        return ops.concatenate([ops.reshape(ops.cast(part, "float32"), (-1, leaf.size)) for leaf, part in chosen], -1)


def _is_measurement(leaf: Leaf) -> bool:
    return leaf.kind == "Box" and not leaf.image_axes


def _encoded_shape(leaf: Leaf) -> tuple[int, ...]:
    if leaf.image_axes:
        sides = [leaf.shape[axis] for axis in leaf.image_axes]
        return *sides, leaf.size // math.prod(sides)
    return (sum(leaf.branches),) if leaf.branches else leaf.shape or (1,)


def _channels_last(images: Tensor, image_axes: tuple[int, int]) -> Tensor:
    sides = [axis + 1 for axis in image_axes]
    others = [axis for axis in range(1, len(images.shape)) if axis not in sides]
    return images if sides == [1, 2] else ops.transpose(images, [0, *sides, *others])


def _one_hot(choices: Tensor, leaf: Leaf) -> Tensor:
    """All branches end to end, however many choices each has."""
    choices = ops.reshape(choices, (-1, leaf.size))
    owners = np.repeat(np.arange(leaf.size, dtype="int32"), leaf.branches)
    values = np.concatenate([np.arange(count) for count in leaf.branches]) + leaf.low.ravel().astype("int64")[owners]
    return ops.equal(backend.take(choices, owners, axis=1) if leaf.size > 1 else choices, values.astype("int32"))
