"""What the backends share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np

Tensor: TypeAlias = Any
Variables: TypeAlias = Sequence[keras.Variable]
Logs: TypeAlias = dict[str, Tensor]
HostFunction: TypeAlias = Callable[..., list[np.ndarray]]
"""A function from NumPy arrays to NumPy arrays."""
LoopBody: TypeAlias = Callable[[Tensor], tuple[Logs, Tensor]]
"""From the round's index to its float32 scalar logs, and whether to stop after it."""


def convolves(layers: Sequence[keras.Layer]) -> bool:
    return any(hasattr(layer, "kernel_size") for layer in layers)


class ArraySpec(NamedTuple):
    """An array's shape, with None for a free size, and its dtype."""

    shape: tuple[int | None, ...]
    dtype: str


def eager(function: Callable[..., list[Tensor]]) -> HostFunction:
    """`compiled` as plain Python, which a debugger can follow."""

    def call(*nests: Any) -> list[np.ndarray]:
        results = function(*keras.tree.map_structure(keras.ops.convert_to_tensor, nests))
        return list(map(keras.ops.convert_to_numpy, results))

    return call


def repeat_eagerly(body: LoopBody, count: Tensor, state: Variables) -> Logs:
    """`repeat` as a Python loop, which a debugger can follow."""
    rounds = []
    for index in range(int(count)):
        logs, stop = body(index)
        rounds.append(logs)
        if stop:
            break
    return {name: sum(logs[name] for logs in rounds) / len(rounds) for name in rounds[0]}
