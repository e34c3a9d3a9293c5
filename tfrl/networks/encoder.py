"""From observations as the env gives them to what a torso takes."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor
from tfrl.core import InputError, Leaf, Nest, Space, Spaces
from tfrl.core.action_mask import KEY as MASK_KEY
from tfrl.core.outliers import moments
from tfrl.networks.normalizers import Standardizer
from tfrl.ops import one_hot

_LARGEST_GRID = 7
"""Gridworlds describe each cell of a view with three codes, in a Box that looks like a tiny colour image."""
_SMALLEST_OBLONG = 32


@dataclasses.dataclass(frozen=True, eq=False)
class _FloatImage(Leaf):
    """A Box of floats that is taken for an image."""

    image_axes: tuple[int, int] = (0, 1)
    tensor_dtype: str = "float32"


class Encoder(keras.layers.Layer):
    """Makes each leaf float32: images in [0, 1] with the channels last, choices one-hot, other Boxes normalised.

    Args:
        normalize: True normalises every Box, images too, None all but images, and False none.
        images: Whether Boxes that look like images are taken for such. None takes all but small grids of codes.
        float_images: Whether Boxes of floats from 0 to 1, or to 255, may be images too.

    Attributes:
        seen: The observation space without the action mask, unless that is all there is. What looks like an image,
            but is not taken for one, is a Box of floats there.
        normalizer: The statistics of the normalised Boxes, flat and end to end.
    """

    def __init__(
        self, spaces: Spaces, *, normalize: bool | None, images: bool | None = None, float_images: bool = False
    ) -> None:
        super().__init__(name="encoder", dtype="float32", autocast=False)
        self.space = self.seen = spaces.observation
        if spaces.mask and len(self.space.leaves) > 1:
            self.seen = Space(self.space.name, {k: part for k, part in self.space.structure.items() if k != MASK_KEY})
        leaves = [(float_images and _as_float_image(leaf)) or _as_seen(leaf, images) for leaf in self.seen.leaves]
        self.seen = Space(self.seen.name, self.seen.unflatten(leaves))
        self._normalize = normalize
        self.normalizer = None
        if chosen := [leaf for leaf in self.seen.leaves if self._normalizes(leaf)]:
            shape = chosen[0].shape if len(chosen) == 1 else (sum(leaf.size for leaf in chosen),)
            # Where it is the default, weights may come from a release that had none.
            is_default = normalize is None or spaces.preprocessing
            self.normalizer = Standardizer(shape, fallback=_divisor(chosen[0]) if is_default else None)
        self.build([(None, *leaf.shape) for leaf in self.seen.leaves])

    def build(self, input_shape: Nest) -> None:
        """The normaliser is built already. Keras notes the shape, for `summary`."""

    def encode(self, observations: Nest) -> list[Tensor]:
        """Returns one tensor for each leaf of `seen`."""
        parts = zip(self.seen.leaves, self.seen.labels, self.seen.flatten(observations), strict=True)
        return self([_as_tensor(*each) for each in parts])

    def call(self, parts: list[Tensor]) -> list[Tensor]:
        normalized = None
        if self.normalizer is not None:
            flat = [ops.reshape(ops.cast(part, "float32"), (-1, leaf.size)) for leaf, part in self._chosen(parts)]
            normalized = self.normalizer(ops.concatenate(flat, -1))
        encoded, start = [], 0
        for leaf, part in zip(self.seen.leaves, parts, strict=True):
            if normalized is not None and self._normalizes(leaf):
                part, start = normalized[:, start : start + leaf.size], start + leaf.size
                encoded.append(arranged(leaf, part))
            else:
                encoded.append(arranged(leaf, part) / _divisor(leaf) if leaf.image_axes else arranged(leaf, part))
        return encoded

    def affine_maps(self) -> list[tuple[np.ndarray, np.ndarray, float]]:
        """Returns what `encode` does to each element of each leaf: a scale, then an offset, then a limit."""
        maps, start = [], 0
        for leaf in self.seen.leaves:
            if self.normalizer is not None and self._normalizes(leaf):
                *flat, limit = self.normalizer.affine_map()
                scale, offset = (each[start : start + leaf.size].reshape(leaf.shape) for each in flat)
                maps.append((scale, offset, limit))
                start += leaf.size
            else:
                maps.append((np.array(1 / _divisor(leaf)), np.zeros(()), math.inf))
        return maps

    def normalized_leaves(self) -> list[int]:
        """Returns the indices in `space` of the leaves that `normalizer` has statistics of."""
        return [index for _, index in self._chosen(self.seen.flatten(self.space.unflatten(itertools.count())))]

    def moments(self, observations: list[np.ndarray], envs: int = 1) -> list[np.ndarray]:
        """Sums up the leaves of any number of observations, from so many envs in turn, for `update`."""
        if self.normalizer is None:
            return []
        return moments(self.space, observations, self.normalized_leaves(), self._read_statistics(), envs)

    @functools.cached_property
    def _read_statistics(self) -> backend.HostFunction:
        return backend.reader(self.weights)

    def update(self, moments: list[Tensor]) -> None:
        """Adds what `moments` returned to the running statistics."""
        if self.normalizer is not None:
            self.normalizer.update(*moments)

    def compute_output_shape(self, input_shape: Nest = None) -> list[tuple[int | None, ...]]:
        return [(None, *_encoded_shape(leaf)) for leaf in self.seen.leaves]

    def _normalizes(self, leaf: Leaf) -> bool:
        return leaf.kind == "Box" and (not leaf.image_axes if self._normalize is None else self._normalize)

    def _chosen(self, parts: list[Tensor]) -> list[tuple[Leaf, Tensor]]:
        return [(leaf, part) for leaf, part in zip(self.seen.leaves, parts, strict=True) if self._normalizes(leaf)]


def arranged(leaf: Leaf, part: Tensor) -> Tensor:
    """Lays a leaf out as float32 for a torso, without scaling it."""
    if leaf.image_axes:
        part = _channels_last(ops.reshape(part, (-1, *leaf.shape)), leaf.image_axes)
    elif leaf.branches:
        part = one_hot(part, leaf)
    shape = _encoded_shape(leaf)
    part = ops.cast(part, "float32")
    return part if tuple(part.shape[1:]) == shape else ops.reshape(part, (-1, *shape))


def _divisor(leaf: Leaf) -> float:
    """Returns what brings an image to [0, 1]."""
    return float(leaf.high.max()) if leaf.image_axes else 1.0


def _as_float_image(leaf: Leaf) -> Leaf | None:
    """A small or oblong matrix of floats is more likely a table, such as a stack of vectors."""
    if leaf.dtype.kind != "f" or leaf.low.any() or not ((leaf.high == 1).all() or (leaf.high == 255).all()):
        return None
    axes = Leaf(leaf.kind, leaf.low.astype("uint8"), np.full(leaf.shape, 255, "uint8")).image_axes
    if axes is None or (side := min(leaf.shape[axis] for axis in axes)) <= _LARGEST_GRID:
        return None
    is_table = len(leaf.shape) == 2 and side < _SMALLEST_OBLONG and side != max(leaf.shape)
    return None if is_table else _FloatImage(leaf.kind, leaf.low, leaf.high, axes)


def _as_seen(leaf: Leaf, images: bool | None) -> Leaf:
    if images is None:
        images = leaf.shape not in [(side, side, 3) for side in range(_LARGEST_GRID + 1)]
    if images or not leaf.image_axes:
        return leaf
    return Leaf(leaf.kind, leaf.low.astype("float32"), leaf.high.astype("float32"))


def _as_tensor(leaf: Leaf, label: str, part: Any) -> Tensor:
    """Checks what a caller gave. A cast and a reshape would make something of nearly anything."""
    if not (ops.is_tensor(part) or keras.backend.is_keras_tensor(part)):
        part = leaf.to_tensor(part, label)
    elif tuple(part.shape[1:]) != leaf.shape:
        raise InputError(f"{label} has shape {tuple(part.shape[1:])}, but must be a batch of {leaf.shape}.")
    return ops.cast(part, leaf.tensor_dtype)


def _encoded_shape(leaf: Leaf) -> tuple[int, ...]:
    if leaf.image_axes:
        sides = [leaf.shape[axis] for axis in leaf.image_axes]
        return *sides, leaf.size // math.prod(sides)
    return (sum(leaf.branches),) if leaf.branches else leaf.shape or (1,)


def _channels_last(images: Tensor, image_axes: tuple[int, int]) -> Tensor:
    sides = [axis + 1 for axis in image_axes]
    others = [axis for axis in range(1, len(images.shape)) if axis not in sides]
    return images if sides == [1, 2] else ops.transpose(images, [0, *sides, *others])
