"""Running a mixed-precision model in full precision."""

import contextlib
from collections.abc import Iterator

import keras


@contextlib.contextmanager
def in_float32(model: keras.Layer) -> Iterator[None]:
    """Within the block, layers whose weights are float32 also compute in it."""
    mixed = [
        (layer, layer.dtype_policy) for layer in model._flatten_layers() if layer.compute_dtype != layer.variable_dtype
    ]
    try:
        for layer, _ in mixed:
            layer.dtype_policy = "float32"
        yield
    finally:
        for layer, policy in mixed:
            layer.dtype_policy = policy
