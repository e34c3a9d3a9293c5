"""The types that all backends share, and the eager forms of compiled calls and loops."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np

Tensor: TypeAlias = Any
Variables: TypeAlias = Sequence[keras.Variable]
Logs: TypeAlias = dict[str, Tensor]
HostFunction: TypeAlias = Callable[..., list[np.ndarray]]
"""A function from NumPy arrays to NumPy arrays."""
LoopBody: TypeAlias = Callable[[Tensor], tuple[Logs, Tensor, list[Tensor]]]
"""From the round's index to its float32 scalar logs, whether to stop after it, and float32 tensors to keep."""


class ArraySpec(NamedTuple):
    """An array's shape, with None for a free size, and its dtype."""

    shape: tuple[int | None, ...]
    dtype: str


def eager(function: Callable[..., list[Tensor]]) -> HostFunction:
    """Does what `compiled` does, but in plain Python, which a debugger can follow."""

    def call(*nests: Any) -> list[np.ndarray]:
        results = function(*keras.tree.map_structure(keras.ops.convert_to_tensor, nests, none_is_leaf=False))
        return list(map(keras.ops.convert_to_numpy, results))

    return call


def repeat_eagerly(body: LoopBody, count: Tensor, most: int, state: Variables) -> tuple[Logs, list[Tensor]]:
    """Does what `repeat` does, but in a Python loop, which a debugger can follow."""
    rounds, kept = [], []
    for index in range(int(count)):
        logs, stop, tensors = body(index)
        rounds.append(logs)
        kept.append(tensors)
        if stop:
            break
    means = {name: sum(logs[name] for logs in rounds) / len(rounds) for name in rounds[0]}
    return means, [keras.ops.stack(each) for each in zip(*kept, strict=True)]
