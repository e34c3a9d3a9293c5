"""The layer that turns observations, as the env gives them, into the inputs of a torso."""

import dataclasses
import functools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor
from tfrl.backend.variables import Untracked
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
        self.space = seen = spaces.observation
        if spaces.mask and len(seen.leaves) > 1:
            seen = Space(seen.name, {key: part for key, part in seen.structure.items() if key != MASK_KEY})
        leaves = [(float_images and _as_float_image(leaf)) or _as_seen(leaf, images) for leaf in seen.leaves]
        self.seen = Space(seen.name, seen.unflatten(leaves))
        columns, width = {}, 0
        for index, leaf in enumerate(leaves):
            if leaf.kind == "Box" and (not leaf.image_axes if normalize is None else normalize):
                columns[index], width = slice(width, width + leaf.size), width + leaf.size
        self._columns = Untracked(columns)
        """The normaliser's columns for each leaf that it covers, by the leaf's index in `seen`."""
        self.normalizer = None
        if columns:
            first, is_default = leaves[min(columns)], normalize is None or spaces.preprocessing
            shape = first.shape if len(columns) == 1 else (width,)
            self.normalizer = Standardizer(shape, fallback=_divisor(first) if is_default else None)
        self.build([(None, *leaf.shape) for leaf in leaves])

    def encode(self, observations: Nest) -> list[Tensor]:
        """Checks a batch of observations, and returns one tensor for each leaf of `seen`."""
        return self(list(map(_as_tensor, self.seen.leaves, self.seen.labels, self.seen.flatten(observations))))

    def call(self, parts: list[Tensor]) -> list[Tensor]:
        leaves, columns = self.seen.leaves, self._columns.value
        if self.normalizer is not None:
            flat = [ops.reshape(ops.cast(parts[index], "float32"), (-1, leaves[index].size)) for index in columns]
            normalized = self.normalizer(ops.concatenate(flat, -1))
        encoded = []
        for index, (leaf, part) in enumerate(zip(leaves, parts, strict=True)):
            tensor = arranged(leaf, normalized[:, columns[index]] if index in columns else part)
            encoded.append(tensor / _divisor(leaf) if leaf.image_axes and index not in columns else tensor)
        return encoded

    def compute_output_shape(self, input_shape: Nest = None) -> list[tuple[int | None, ...]]:
        return [(None, *_encoded_shape(leaf)) for leaf in self.seen.leaves]

    def affine_maps(self) -> list[tuple[np.ndarray, np.ndarray, float]]:
        """Returns what `encode` does to each element of each leaf: a scale, then an offset, then a limit."""
        maps = [(np.array(1 / _divisor(leaf)), np.zeros(()), math.inf) for leaf in self.seen.leaves]
        if self.normalizer is not None:
            scale, offset, limit = self.normalizer.affine_map()
            for index, columns in self._columns.value.items():
                shape = self.seen.leaves[index].shape
                maps[index] = scale[columns].reshape(shape), offset[columns].reshape(shape), limit
        return maps

    def normalized_leaves(self) -> list[int]:
        """Returns the indices in `space` of the leaves that `normalizer` has statistics of."""
        return [self.space.paths.index(self.seen.paths[index]) for index in self._columns.value]

    def moments(self, observations: list[np.ndarray], envs: int = 1) -> list[np.ndarray]:
        """Returns the count, mean and variance that `update` takes, of observations from so many envs in turn."""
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


def arranged(leaf: Leaf, part: Tensor) -> Tensor:
    """Lays a leaf out as float32 for a torso, with channels last and choices one-hot, but does not scale it."""
    if leaf.image_axes:
        part, sides = ops.reshape(part, (-1, *leaf.shape)), [axis + 1 for axis in leaf.image_axes]
        if sides != [1, 2]:
            part = ops.transpose(part, [0, *sides, *(axis for axis in range(1, len(part.shape)) if axis not in sides)])
    elif leaf.branches:
        part = one_hot(part, leaf)
    shape = _encoded_shape(leaf)
    part = ops.cast(part, "float32")
    return part if tuple(part.shape[1:]) == shape else ops.reshape(part, (-1, *shape))


def _divisor(leaf: Leaf) -> float:
    """Returns the divisor that brings an image to [0, 1], or 1 for any other leaf."""
    return float(leaf.high.max()) if leaf.image_axes else 1.0


def _as_float_image(leaf: Leaf) -> Leaf | None:
    """Returns a Box of floats as an image, or None if it is none. A small or oblong matrix is more likely a table."""
    if leaf.dtype.kind != "f" or leaf.low.any() or not ((leaf.high == 1).all() or (leaf.high == 255).all()):
        return None
    axes = Leaf(leaf.kind, leaf.low.astype("uint8"), np.full(leaf.shape, 255, "uint8")).image_axes
    if axes is None or (side := min(leaf.shape[axis] for axis in axes)) <= _LARGEST_GRID:
        return None
    is_table = len(leaf.shape) == 2 and side < _SMALLEST_OBLONG and side != max(leaf.shape)
    return None if is_table else _FloatImage(leaf.kind, leaf.low, leaf.high, axes)


def _as_seen(leaf: Leaf, images: bool | None) -> Leaf:
    """Returns the leaf, or a Box of floats in the place of an image that is not to be taken for one."""
    if images is None:
        images = leaf.shape not in [(side, side, 3) for side in range(_LARGEST_GRID + 1)]
    if images or not leaf.image_axes:
        return leaf
    return Leaf(leaf.kind, leaf.low.astype("float32"), leaf.high.astype("float32"))


def _as_tensor(leaf: Leaf, label: str, part: Any) -> Tensor:
    """Checks one leaf of a batch, since a cast and a reshape alone would accept nearly anything."""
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
