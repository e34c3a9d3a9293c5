"""One network for every candidate, however many there are."""

import math
from typing import Any

import keras
from keras import ops

from tfrl.backend import Tensor


class PerCandidate(keras.layers.Layer):
    """Runs a torso on each candidate's row beside the rest of the observation. It gives (batch, candidates, width).

    Args:
        is_listed: For each input, whether its second axis counts the candidates.
    """

    def __init__(self, torso: Any, is_listed: list[bool]) -> None:
        super().__init__(autocast=False)
        self.torso, self._is_listed = torso, tuple(is_listed)
        self.built = True

    def call(self, parts: list[Tensor], training: bool | None = None) -> Tensor:
        listed = parts[self._is_listed.index(True)]
        count = ops.shape(listed)[1]
        # A sum repeats the rest for each candidate, since a microcontroller has no op that tiles.
        zeros = ops.zeros((1, count, 1))
        rows = []
        for part, is_listed in zip(parts, self._is_listed, strict=True):
            shape = tuple(part.shape[1 + is_listed :])
            if not is_listed:
                part = ops.reshape(part, (-1, 1, math.prod(shape))) + ops.cast(zeros, part.dtype)
            rows.append(ops.reshape(part, (-1, *shape)))
        return ops.reshape(self.torso(rows, training=training), (-1, count, self.torso.output_shape[-1]))

    def compute_output_spec(self, parts: Any, training: bool | None = None) -> keras.KerasTensor:
        return keras.KerasTensor((None, None, self.torso.output_shape[-1]))


def on_rows(layer: keras.Layer, features: Tensor) -> Tensor:
    """Applies a dense layer to each candidate's features. On three axes it would convert to many more ops."""
    outputs = layer(ops.reshape(features, (-1, features.shape[-1])))
    return ops.reshape(outputs, (-1, ops.shape(features)[1], outputs.shape[-1]))


def pooled(features: Tensor, legal: Tensor | None) -> Tensor:
    """Returns the mean and the maximum of the legal candidates' features, side by side."""
    if legal is None:
        return ops.concatenate([ops.mean(features, axis=1), ops.max(features, axis=1)], -1)
    legal = legal[..., None]
    count = ops.maximum(ops.sum(ops.cast(legal, "float32"), axis=1), 1)  # A final observation may have none.
    highest = ops.max(ops.where(legal, features, -1e9), axis=1)
    mean = ops.sum(ops.where(legal, features, 0.0), axis=1) / count
    return ops.concatenate([mean, ops.where(ops.any(legal, axis=1), highest, 0.0)], -1)
