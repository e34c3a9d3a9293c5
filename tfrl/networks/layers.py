"""The layers that tfrl's own networks are made of."""

from typing import Any

import keras

from tfrl.core import InputError, suggest

_ACTIVATIONS = "tanh", "relu", "elu", "silu", "leaky_relu"


def as_activation(value: Any, name: str) -> str:
    if value not in _ACTIVATIONS:
        raise InputError(f"{name} is {value!r}. {suggest(str(value), _ACTIVATIONS)} For others, give a Keras network.")
    return value


def dense(width: int, activation: str | None = None) -> keras.Layer:
    return keras.layers.Dense(width, activation, kernel_initializer=keras.initializers.Orthogonal(2**0.5))


def activated(layer: keras.Layer, activation: str, layer_norm: bool) -> list[keras.Layer]:
    """Returns a linear layer with its activation, and with any layer normalisation between the two."""
    if layer_norm:
        return [layer, keras.layers.LayerNormalization(epsilon=1e-6), keras.layers.Activation(activation)]
    layer.activation = keras.activations.get(activation)
    return [layer]
