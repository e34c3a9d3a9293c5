"""The layer that turns observations, as the env gives them, into the inputs of a torso."""

import dataclasses
import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl import backend
from tfrl.backend import Tensor
from tfrl.backend.variables import Untracked
from tfrl.core import InputError, Leaf, Nest, Space, Spaces
from tfrl.core.action_mask import KEY as MASK_KEY
from tfrl.core.candidates import with_rows
from tfrl.core.outliers import moments
from tfrl.core.text import TextLeaf
from tfrl.networks.ids import MOST_ONE_HOT, Ids, Vocabulary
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
    """Prepares each leaf: images in [0, 1] with the channels last, choices one-hot or `Ids`, other Boxes normalised.

    Args:
        normalize: True normalises every Box, images too, None all but images, and False none.
        images: Whether Boxes that look like images are taken for such. None takes all but small grids of codes.
        float_images: Whether Boxes of floats from 0 to 1, or to 255, may be images too.
        embeds_large: Whether large Discretes reach a torso as `Ids`. Strings always do.
        id_paths: The leaves that lead to an `Embedding` in the user's network, or None if that is not looked into.

    Attributes:
        seen: The observation space without the action mask, unless that is all there is. What looks like an image,
            but is not taken for one, is a Box of floats there. Any candidates come last, with the leaves of one row.
        is_listed: For each leaf of `seen`, whether its tensors have a further axis for the candidates.
        normalizer: The statistics of the normalised Boxes, flat and end to end.
    """

    def __init__(
        self,
        spaces: Spaces,
        *,
        normalize: bool | None,
        images: bool | None = None,
        float_images: bool = False,
        embeds_large: bool = False,
        id_paths: Collection[tuple[Any, ...]] | None = None,
        max_ids: int | None = None,
    ) -> None:
        super().__init__(name="encoder", dtype="float32", autocast=False)
        self.space, self._spaces, self.reads_ids = spaces.observation, spaces, id_paths is not None
        seen = seen_space(spaces)
        self.is_listed = tuple(path[:1] == (spaces.candidates,) for path in seen.paths)
        leaves = [(float_images and _as_float_image(leaf)) or _as_seen(leaf, images) for leaf in seen.leaves]
        self._taken = Space(seen.name, seen.unflatten(leaves))
        """The space of `seen` as the observations have it, before any leaf becomes `Ids`."""
        self.vocabularies = {
            str(index): Vocabulary(seen.labels[index], max_ids, leaf.distinct)
            for index, leaf in enumerate(leaves)
            if isinstance(leaf, TextLeaf)
        } or None
        columns, width, paths = {}, 0, id_paths or ()
        for index, (path, leaf) in enumerate(zip(seen.paths, leaves, strict=True)):
            if self.vocabularies and (vocabulary := self.vocabularies.get(str(index))):
                leaves[index] = Ids(leaf.kind, 0 * leaf.high, np.full_like(leaf.high, vocabulary.size - 1))
            elif leaf.branches and (path in paths or (embeds_large and max(leaf.branches) > MOST_ONE_HOT)):
                leaves[index] = Ids(leaf.kind, 0 * leaf.high, leaf.high - leaf.low)
            elif path in paths and not leaf.image_axes:
                leaves[index] = Ids(leaf.kind, leaf.low, leaf.high)
            elif leaf.kind == "Box" and (not leaf.image_axes if normalize is None else normalize):
                columns[index], width = slice(width, width + leaf.size), width + leaf.size
        self.seen = Space(seen.name, seen.unflatten(leaves))
        self._columns = Untracked(columns)
        """The normaliser's columns for each leaf that it covers, by the leaf's index in `seen`."""
        self.normalizer = None
        if columns:
            first, is_default = leaves[min(columns)], normalize is None or spaces.preprocessing
            shape = first.shape if len(columns) == 1 else (width,)
            self.normalizer = Standardizer(shape, fallback=_divisor(first) if is_default else None)
        self.build([(None, *leaf.shape) for leaf in leaves])

    @property
    def has_ids(self) -> bool:
        return any(isinstance(leaf, Ids) for leaf in self.seen.leaves)

    def encode(self, observations: Nest) -> list[Tensor]:
        """Checks a batch of observations, and returns one tensor for each leaf of `seen`."""
        taken = self._taken
        return self(list(map(_as_tensor, taken.leaves, taken.labels, taken.flatten(observations), self.is_listed)))

    def with_codes(self, observations: Nest) -> Nest:
        """Returns a batch with codes in the place of any strings."""
        if not self.vocabularies or keras.backend.is_keras_tensor(keras.tree.flatten(observations)[0]):
            return observations
        parts = zip(self.space.leaves, self.space.flatten(observations), strict=True)
        return self.space.unflatten(part if ops.is_tensor(part) else leaf.as_tensor(part) for leaf, part in parts)

    def call(self, parts: list[Tensor]) -> list[Tensor]:
        own = self.is_listed.count(False)
        encoded = self._encoded(dict(enumerate(parts[:own])))
        rows = {i: ops.reshape(parts[i], (-1, *self.seen.leaves[i].shape)) for i in range(own, len(parts))}
        count = ops.shape(parts[-1])[1] if rows else None
        return encoded + [ops.reshape(each, (-1, count, *each.shape[1:])) for each in self._encoded(rows)]

    def _encoded(self, parts: dict[int, Tensor]) -> list[Tensor]:
        """Encodes neighbouring leaves that have the same number of rows, given by their indices in `seen`."""
        leaves, scaled = self.seen.leaves, {}
        if columns := {index: each for index, each in self._columns.value.items() if index in parts}:
            assert self.normalizer is not None
            start, stop = columns[min(columns)].start, columns[max(columns)].stop
            flat = [ops.reshape(ops.cast(parts[index], "float32"), (-1, leaves[index].size)) for index in columns]
            joined = self.normalizer(ops.concatenate(flat, -1), start=start, stop=stop)
            scaled = {index: joined[:, each.start - start : each.stop - start] for index, each in columns.items()}
        encoded = []
        for index, part in parts.items():
            if isinstance(leaf := leaves[index], Ids) and input_dtype(leaf) == "int32":
                encoded.append(self._numbers(index, ops.reshape(part, (-1, *_encoded_shape(leaf)))))
            else:
                tensor = arranged(leaf, scaled.get(index, part))
                encoded.append(tensor / _divisor(leaf) if leaf.image_axes and index not in scaled else tensor)
        return encoded

    def _numbers(self, index: int, part: Tensor) -> Tensor:
        """Returns the row of an embedding for each string or choice. One that does not exist gets row 0."""
        if (leaf := self._taken.leaves[index]).kind == "Text":
            assert self.vocabularies is not None
            return self.vocabularies[str(index)](part)
        low, high = leaf.low.astype("int32"), leaf.high.astype("int32")
        return (part - low) * ops.cast(ops.logical_and(part >= low, part <= high), "int32")

    def compute_output_spec(self, parts: Nest) -> list[keras.KerasTensor]:
        return list(map(keras.KerasTensor, self.compute_output_shape(), map(input_dtype, self.seen.leaves)))

    def compute_output_shape(self, input_shape: Nest = None) -> list[tuple[int | None, ...]]:
        count = self._spaces.action.leaves[0].branches[:1]
        pairs = zip(self.seen.leaves, self.is_listed, strict=True)
        return [(None, *count * is_listed, *_encoded_shape(leaf)) for leaf, is_listed in pairs]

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

    def rows_of(self, observations: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Returns the leaves of `seen` from those of a batch. Each legal candidate is a row of the listed ones."""
        mask, given = self._spaces.mask, dict(zip(self.space.paths, observations, strict=False))
        legal = observations[mask.index] != 0 if mask else slice(None)
        rows = []
        for path, leaf, is_listed in zip(self.seen.paths, self.seen.leaves, self.is_listed, strict=True):
            part = given[path][legal] if is_listed else given[path]
            rows.append(part.reshape(-1, *leaf.shape))
        return rows

    def learn_ids(self, observations: Sequence[np.ndarray]) -> None:
        """Gives each new string in the leaves of a batch a row of its own."""
        rows = self.rows_of(observations)
        for key, vocabulary in (self.vocabularies or {}).items():
            vocabulary.learn(self._taken.leaves[int(key)].as_tensor(rows[int(key)]))

    def moments(self, observations: list[np.ndarray], envs: int = 1) -> list[np.ndarray]:
        """Returns the count, mean and variance that `update` takes, of observations from so many envs in turn."""
        if self.normalizer is None:
            return []
        return moments(self.seen, self.rows_of(observations), [*self._columns.value], self._read_statistics(), envs)

    @functools.cached_property
    def _read_statistics(self) -> backend.HostFunction:
        assert self.normalizer is not None
        return backend.reader(self.normalizer.weights)

    def update(self, moments: list[Tensor]) -> None:
        """Adds what `moments` returned to the running statistics."""
        if self.normalizer is not None:
            self.normalizer.update(*moments)


def seen_space(spaces: Spaces) -> Space:
    """Returns the observation space without its mask, and with one row in place of any candidates."""
    space, key = spaces.observation, spaces.candidates
    if key is None and not (spaces.mask and len(space.leaves) > 1):
        return space
    entries = {name: part for name, part in space.entries.items() if name not in (MASK_KEY, key)}
    return Space(space.name, entries if key is None else entries | {key: with_rows(space.entries[key])})


def input_dtype(leaf: Leaf) -> str:
    """Returns the dtype in which a torso gets a leaf of `seen`."""
    return "int32" if isinstance(leaf, Ids) and (leaf.branches or leaf.kind == "Text") else "float32"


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


def _as_tensor(leaf: Leaf, label: str, part: Any, is_listed: bool) -> Tensor:
    """Checks one leaf of a batch, since a cast and a reshape alone would accept nearly anything."""
    if not (ops.is_tensor(part) or keras.backend.is_keras_tensor(part)):
        if is_listed:
            rows = leaf.to_tensor([row for each in part for row in each], label)
            part = rows.reshape(len(part), -1, *leaf.shape)
        else:
            part = leaf.to_tensor(part, label)
    elif tuple(part.shape[1 + is_listed :]) != leaf.shape:
        raise InputError(f"{label} has shape {tuple(part.shape[1:])}, but must be a batch of {leaf.shape}.")
    return ops.cast(part, leaf.tensor_dtype)


def _encoded_shape(leaf: Leaf) -> tuple[int, ...]:
    if leaf.image_axes:
        sides = [leaf.shape[axis] for axis in leaf.image_axes]
        return *sides, leaf.size // math.prod(sides)
    return (sum(leaf.branches),) if leaf.branches and not isinstance(leaf, Ids) else leaf.shape or (1,)
