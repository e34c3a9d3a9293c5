"""The layers that tfrl's own networks are made of, with their seeds and their precision."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from tfrl.backend import Tensor
from tfrl.backend.private import all_layers
from tfrl.core import InputError, suggest

_ACTIVATIONS = "tanh", "relu", "elu", "silu", "leaky_relu"


def as_activation(value: Any, name: str) -> str:
    """Checks a setting that names an activation."""
    if value not in _ACTIVATIONS:
        raise InputError(f"{name} is {value!r}. {suggest(str(value), _ACTIVATIONS)} For others, give a Keras network.")
    return value


def dense(width: int, activation: str | None = None) -> keras.Layer:
    """Returns a hidden layer with orthogonal weights."""
    return keras.layers.Dense(width, activation, kernel_initializer=keras.initializers.Orthogonal(2**0.5))


@keras.saving.register_keras_serializable("tfrl")
class UnitLength(keras.constraints.Constraint):
    """Keeps each unit's weights at length 1. Unlike Keras's `UnitNorm`, it leaves those that have it as they are."""

    def __call__(self, kernel: Tensor) -> Tensor:
        lengths = ops.sqrt(ops.sum(ops.square(kernel), axis=0) + 1e-12)
        return kernel / ops.where(ops.abs(lengths - 1) > 1e-5, lengths, 1.0)


def normalized_dense(width: int) -> list[keras.Layer]:
    """Returns a linear layer and its batch normalisation. Its weights cannot grow, which would slow their turning."""
    layer = keras.layers.Dense(width, use_bias=False, kernel_initializer="lecun_normal", kernel_constraint=UnitLength())
    return [layer, keras.layers.BatchNormalization()]


def output_layer(width: int) -> keras.Layer:
    """Returns a policy's last layer. Its small weights make the first means near 0, and the first odds even."""
    return keras.layers.Dense(width, kernel_initializer=keras.initializers.Orthogonal(0.01), dtype="float32")


def activated(layer: keras.Layer, activation: str, layer_norm: bool) -> list[keras.Layer]:
    """Returns a linear layer with its activation, and with any layer normalisation between the two."""
    if layer_norm:
        return [layer, keras.layers.LayerNormalization(epsilon=1e-6), keras.layers.Activation(activation)]
    layer.activation = keras.activations.get(activation)
    return [layer]


@contextlib.contextmanager
def seeded_initializers(seed: int) -> Iterator[None]:
    """Seeds the layers made in the block. Keras draws from Python's generator, which is put back afterwards."""
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)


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
