"""Handing many small arrays to TensorFlow as a few. Each tensor that Python makes costs more than a copy of them."""

from collections.abc import Hashable, Sequence

import numpy as np
import tensorflow as tf

from tfrl.backend.common import ArraySpec, Tensor

_SMALL = 2**12


class Packing:
    """Joins the small arrays of each dtype, for any arrays with the shapes and dtypes of these.

    Attributes:
        specs: Describe what `pack` returns.
    """

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        groups: dict[tuple[str, Hashable], list[int]] = {}
        for index, array in enumerate(arrays):
            dtype = "int32" if array.dtype == bool else array.dtype.name
            groups.setdefault((dtype, index if array.size > _SMALL else None), []).append(index)
        self._groups = list(groups.values())
        self._originals = [(array.shape, array.size, array.dtype.name) for array in arrays]
        self.specs = [ArraySpec((sum(arrays[i].size for i in group),), dtype) for (dtype, _), group in groups.items()]

    def pack(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [
            np.concatenate([arrays[index] for index in group], axis=None, dtype=spec.dtype)
            if len(group) > 1
            else arrays[group[0]].astype(spec.dtype, copy=False).ravel()
            for group, spec in zip(self._groups, self.specs, strict=True)
        ]

    def unpack(self, packed: Sequence[Tensor]) -> list[Tensor]:
        tensors = {}
        for group, joined in zip(self._groups, packed, strict=True):
            for index, part in zip(group, tf.split(joined, [self._originals[i][1] for i in group]), strict=True):
                shape, _, dtype = self._originals[index]
                tensors[index] = tf.cast(tf.reshape(part, shape), dtype)
        return [tensors[index] for index in sorted(tensors)]
