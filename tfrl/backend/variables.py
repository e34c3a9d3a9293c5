"""Which variables belong to a layer, which of them are learned, and which are statistics."""

from typing import Generic, TypeVar

import keras

from tfrl.backend.private import all_layers, own_variables

_Value = TypeVar("_Value")


class Untracked(Generic[_Value]):
    """Hides a value from Keras, which counts and saves every layer and variable that it finds in an attribute."""

    def __init__(self, value: _Value) -> None:
        self.value = value


def learnable_variables(model: keras.Layer) -> list[keras.Variable]:
    """Returns the variables that gradients can train, with frozen ones, so that freezing changes no file's layout."""
    return [variable for layer in all_layers(model) for variable in own_variables(layer, learned=True)]


def batch_statistics(model: keras.Layer) -> list[keras.Variable]:
    """Returns the moving means and variances of the model's batch normalisation."""
    layers = [layer for layer in all_layers(model) if isinstance(layer, keras.layers.BatchNormalization)]
    return [variable for layer in layers for variable in own_variables(layer, learned=False)]


def learned_weights(model: keras.Layer) -> list[keras.Variable]:
    """Returns what a copy of a model needs: its learnable variables, then its batch statistics."""
    return [*learnable_variables(model), *batch_statistics(model)]


def copy_weights(source: keras.Layer, destination: keras.Layer) -> None:
    """Gives a model the `learned_weights` of another of the same shape, also in compiled code."""
    for original, copy in zip(learned_weights(source), learned_weights(destination), strict=True):
        copy.assign(original.value)
