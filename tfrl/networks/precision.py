"""Which dtype policies an agent takes, and running a mixed-precision model in full precision."""

import contextlib
from collections.abc import Iterator

import keras

from tfrl.backend.private import all_layers
from tfrl.core import InputError


@contextlib.contextmanager
def in_float32(model: keras.Layer) -> Iterator[None]:
    """Within the block, layers whose weights are float32 also compute in it."""
    mixed = [(layer, layer.dtype_policy) for layer in all_layers(model) if layer.compute_dtype != layer.variable_dtype]
    try:
        for layer, _ in mixed:
            layer.dtype_policy = "float32"
        yield
    finally:
        for layer, policy in mixed:
            layer.dtype_policy = policy


def check_dtype_policy(policy: keras.DTypePolicy) -> None:
    if policy.compute_dtype == "float16" or policy.variable_dtype == "bfloat16":
        raise InputError(
            f"Keras's dtype policy is {policy.name!r}, whose numbers are too short for values and their gradients. "
            "Use keras.config.set_dtype_policy with 'mixed_bfloat16' or 'float32'."
        )
